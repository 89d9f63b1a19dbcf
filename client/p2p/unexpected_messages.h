/* The tagged messages from one peer that came before their receives, by tag and in their order. A
 * zeroed set is empty. */
#pragma once

#include <stddef.h>

#include "client/executor/header.h"

struct unexpected_message {
    struct unexpected_message *next; /* With the same tag. */
    struct unexpected_message *last; /* Of those. Only the first of them keeps it up to date. */
    struct header header;
    uint8_t data[];
};

/* What a message takes beside its data, with its node in the tree. */
enum {
    UNEXPECTED_OVERHEAD_BYTES = sizeof(struct unexpected_message) + 3 * sizeof(void *)
};

struct unexpected_messages {
    void *by_tag; /* The C library's balanced tree, of each tag's oldest message. */
};

/* False if memory ran out. */
bool unexpected_messages_add(struct unexpected_messages *messages,
                             struct unexpected_message *unexpected);

/* These remove a message and give it to the caller, or give NULL: the oldest with that tag, or any.
 */
struct unexpected_message *unexpected_messages_take(struct unexpected_messages *messages,
                                                    int32_t tag);
struct unexpected_message *unexpected_messages_take_any(struct unexpected_messages *messages);
