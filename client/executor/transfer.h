/* The data that the executor works on: one collective, and the transfers that it consists of. */
#pragma once

#include "client/algorithms/selection.h"
#include "client/executor/header.h"
#include "client/link/link.h"
#include "common/tensor/kernel.h"

struct collective {
    const struct header *header;
    struct choice choice;
    struct shape shape;
    const uint8_t *input;
    uint8_t *output;
    size_t element_bytes;
    kernel *reduce; /* For a reduction, either this or the caller's own. */
    const muster_reduction *own;
    uint8_t *scratch;
    /* For a reduction: three aligned buffers of this size, each for an element at least. The first
     * gathers one that a link has split, and the caller's function gets the other two. */
    uint8_t *operands;
    size_t operand_bytes;
};

struct transfer {
    enum move_kind kind;
    uint32_t peer;
    struct link *link;     /* NULL until it is open. */
    const uint8_t *source; /* NULL if it reads no memory of ours. */
    uint8_t *target;       /* NULL if it writes none. */
    size_t size;
    size_t done;
    uint8_t header_done;
    bool is_peer_first;
    bool is_starved; /* Its link, rather than an earlier transfer, held it up in the last step. */
    bool is_complete;
    bool has_reduce_failed; /* The caller's own reduction failed on it. */

    struct header header;
};
