#include "client/p2p/unexpected_messages.h"

#include <search.h>

static int compare_tags(const void *a, const void *b)
{
    const int32_t first = ((const struct unexpected_message *)a)->header.root;
    const int32_t second = ((const struct unexpected_message *)b)->header.root;
    return (first > second) - (first < second);
}

bool unexpected_messages_add(struct unexpected_messages *messages,
                             struct unexpected_message *unexpected)
{
    unexpected->next = NULL;
    struct unexpected_message **oldest = tsearch(unexpected, &messages->by_tag, compare_tags);
    if (oldest == NULL)
        return false;
    if (*oldest != unexpected)
        (*oldest)->last->next = unexpected;
    (*oldest)->last = unexpected;
    return true;
}

struct unexpected_message *unexpected_messages_take(struct unexpected_messages *messages,
                                                    int32_t tag)
{
    const struct unexpected_message wanted = {.header.root = tag};
    struct unexpected_message **oldest = tfind(&wanted, &messages->by_tag, compare_tags);
    if (oldest == NULL)
        return NULL;
    struct unexpected_message *unexpected = *oldest;
    if (unexpected->next != NULL) {
        unexpected->next->last = unexpected->last;
        *oldest = unexpected->next;
    } else {
        tdelete(unexpected, &messages->by_tag, compare_tags);
    }
    return unexpected;
}

struct unexpected_message *unexpected_messages_take_any(struct unexpected_messages *messages)
{
    struct unexpected_message *const *root = messages->by_tag;
    return root != NULL ? unexpected_messages_take(messages, (*root)->header.root) : NULL;
}
