/* The data of the executor, which executor.h describes. */
#pragma once

#include "client/executor/transfer.h"

enum {
    /* The window's length at a depth of 1. Each further segment adds a send and a receive. */
    SHALLOW_TRANSFERS = 12,
    WINDOW_TRANSFERS = SHALLOW_TRANSFERS + 2 * (LIMIT_PIPELINE_DEPTH - 1)
};

/* A move of a call's algorithm: the number of its round, and its index in that round. */
struct call_position {
    uint32_t round;
    uint32_t move;
};

struct executor {
    /* Gives the link to a rank, or NULL while that is being opened. */
    struct link *(*link_to)(void *context, uint32_t rank);
    void *context;
    uncached_copier *copy_uncached; /* May be NULL. */

    struct collective call;
    struct shape segment; /* The segment whose rounds are being planned. */
    uint32_t batch_size;  /* How many segments the batch has. */
    uint32_t batch_place; /* The index of `segment` in the batch. */
    uint32_t round;
    uint32_t moves_made; /* How many moves of that round were made before the executor started. */
    bool has_planned_all;
    size_t count;
    /* How many bytes of a split element have been collected. They belong to the window's first
     * reduction. */
    size_t carried;

    uint32_t fault_peer;
    size_t fault_expected_bytes;
    const struct link *fault_link;
    struct header fault_header;
    struct notice notice;

    struct transfer window[WINDOW_TRANSFERS];
};
