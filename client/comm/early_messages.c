#include "client/comm/early_messages.h"

#include <search.h>

static int compare_tags(const void *a, const void *b)
{
    const int32_t first = ((const struct early *)a)->header.root;
    const int32_t second = ((const struct early *)b)->header.root;
    return (first > second) - (first < second);
}

bool early_messages_add(struct early_messages *messages, struct early *early)
{
    early->next = NULL;
    struct early **oldest = tsearch(early, &messages->by_tag, compare_tags);
    if (oldest == NULL)
        return false;
    if (*oldest != early)
        (*oldest)->last->next = early;
    (*oldest)->last = early;
    return true;
}

struct early *early_messages_take(struct early_messages *messages, int32_t tag)
{
    const struct early wanted = {.header.root = tag};
    struct early **oldest = tfind(&wanted, &messages->by_tag, compare_tags);
    if (oldest == NULL)
        return NULL;
    struct early *early = *oldest;
    if (early->next != NULL) {
        early->next->last = early->last;
        *oldest = early->next;
    } else {
        tdelete(early, &messages->by_tag, compare_tags);
    }
    return early;
}

struct early *early_messages_take_any(struct early_messages *messages)
{
    struct early *const *root = messages->by_tag;
    return root != NULL ? early_messages_take(messages, (*root)->header.root) : NULL;
}
