/* The tagged messages from one peer that came before their receives, by tag and in their order. A
 * zeroed set is empty. */
#pragma once

#include <stddef.h>

#include "client/comm/header.h"

struct early {
    struct early *next; /* With the same tag. */
    struct early *last; /* Of those. Only the first of them keeps it up to date. */
    struct header header;
    uint8_t data[];
};

/* What a message takes beside its data, with its node in the tree. */
enum {
    EARLY_OVERHEAD_BYTES = sizeof(struct early) + 3 * sizeof(void *)
};

struct early_messages {
    void *by_tag; /* The C library's balanced tree, of each tag's oldest message. */
};

/* False if memory ran out. */
bool early_messages_add(struct early_messages *messages, struct early *early);

/* These remove a message and give it to the caller, or give NULL: the oldest with that tag, or any.
 */
struct early *early_messages_take(struct early_messages *messages, int32_t tag);
struct early *early_messages_take_any(struct early_messages *messages);
