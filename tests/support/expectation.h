/* What a collective should do, worked out independently of the library: how large one rank's
 * buffers are, and where each part of its output comes from. */
#pragma once

#include <muster/muster.h>
#include <stdbool.h>

enum {
    EXPECTATION_RANKS = 300,
    FROM_ALL = -1
};

struct piece {
    size_t count;
    int32_t from_rank; /* FROM_ALL for a reduction. */
    size_t from_start; /* Where the piece starts in that rank's input. */
};

struct expectation {
    size_t in_total;
    size_t out_total;
    /* For a call in place, `in_offset` and `out_offset` say where the input and the output start in
     * the shared buffer. */
    size_t in_offset;
    size_t out_offset;
    size_t in_counts[EXPECTATION_RANKS];
    size_t out_counts[EXPECTATION_RANKS];
    struct piece pieces[EXPECTATION_RANKS]; /* The pieces that make up the output, in order. */
    size_t piece_count;
};

/* Works out the expectation from the call's operation, count and root. It also points the call at
 * lists of uneven counts, some of them 0, which it derives from the count. */
void expectation_init(struct expectation *expectation, muster_collective *call, int32_t rank,
                      int32_t size, bool is_in_place);

bool expectation_reduces(muster_operation operation);

/* The operations' names, from the value 1 upwards, ending in NULL. */
extern const char *const expectation_names[];
