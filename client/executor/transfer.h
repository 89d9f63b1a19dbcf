/* The data that the executor works on: one collective, and the transfers that it consists of. */
#pragma once

#include "client/algorithms/selection.h"
#include "client/executor/header.h"
#include "client/link/link.h"
#include "common/tensor/kernel.h"

/* One call as the executor sees it. Everything that it points to is borrowed. */
struct collective {
    const struct header *header;
    struct choice choice;
    /* How many segments are under way together, from 1 to LIMIT_PIPELINE_DEPTH. It fixes the order
     * of the messages, so it must be the same on every member. */
    uint32_t depth;
    struct shape shape;
    const uint8_t *input;
    uint8_t *output;
    size_t element_bytes;
    /* A reduction has either this built-in kernel, or the program's function in `own`. */
    kernel *reduce;
    const muster_reduction *own;
    uint8_t *scratch;
    /* For a reduction, three aligned buffers of `operand_bytes`, each large enough for an element.
     * The first collects an element that a link has split. The other two hold the arguments of the
     * program's own function. */
    uint8_t *operands;
    size_t operand_bytes;
};

/* One move of an algorithm, in bytes, and how far it has got. */
struct transfer {
    enum move_kind kind;
    uint32_t peer;
    struct link *link;     /* This is NULL until the link is open. */
    const uint8_t *source; /* This is NULL if the transfer reads no local memory. */
    uint8_t *target;       /* This is NULL if the transfer writes no local memory. */
    size_t size;
    size_t done;
    uint8_t header_done;
    bool is_peer_first;
    /* In the last step it was held up by its link, rather than by an earlier transfer. */
    bool is_starved;
    bool is_complete;
    bool has_reduce_failed; /* The program's own reduction has failed on it. */

    /* The header that is arriving. It must stay the last field, because a new transfer is cleared
     * only up to here. */
    struct header header;
};
