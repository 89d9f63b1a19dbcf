/* One collective, from the caller's arguments to what the executor needs. */
#pragma once

#include <muster/request.h>

#include "client/comm/executor.h"

struct call {
    muster_operation operation;
    struct header header; /* Not yet numbered. */
    struct collective collective;
    divider *divide;  /* For an average. */
    converter *widen; /* These three are set if the elements are reduced in a wider type. */
    converter *narrow;
    size_t wide_bytes;
    bool has_blocks; /* The input has one for each rank. */
    size_t output_count;
    int64_t timeout_ms;
};

/* Room for two lists of starts, made on first need and then kept. */
struct block_offsets {
    size_t *starts;
};

/* Refuses bad arguments. The call borrows from the layout, and no longer from `stated`. */
muster_status call_prepare(const muster_comm *comm, const muster_collective *stated,
                           struct block_offsets *offsets, struct call *call, muster_error *error);

/* Checks all but the buffers, and gives the header that the call would have. */
muster_status call_describe(const muster_comm *comm, const muster_collective *stated,
                            struct header *out, muster_error *error);

bool call_has_root(muster_operation operation);
