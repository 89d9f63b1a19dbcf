/* The tagged messages from one peer that arrived before their receives were started, which MPI
 * calls unexpected messages. They are kept by tag, in their order of arrival. A zeroed set is
 * empty. */
#pragma once

#include <stddef.h>

#include "client/executor/header.h"

struct unexpected_message {
    struct unexpected_message *next; /* The next message with the same tag. */
    /* The newest message with the same tag. Only the oldest keeps this up to date. */
    struct unexpected_message *last;
    struct header header;
    uint8_t data[];
};

/* The memory that a message takes besides its data, including its node in the tree. */
enum {
    UNEXPECTED_OVERHEAD_BYTES = sizeof(struct unexpected_message) + 3 * sizeof(void *)
};

struct unexpected_messages {
    void *by_tag; /* The root of a tsearch tree that holds each tag's oldest message. */
};

/* Adds a message, which the set does not copy. Returns false if memory ran out. */
bool unexpected_messages_add(struct unexpected_messages *messages,
                             struct unexpected_message *unexpected);

/* Removes and returns the oldest message with that tag, or NULL. */
struct unexpected_message *unexpected_messages_take(struct unexpected_messages *messages,
                                                    int32_t tag);

/* Removes and returns some message, or NULL if the set is empty. */
struct unexpected_message *unexpected_messages_take_any(struct unexpected_messages *messages);
