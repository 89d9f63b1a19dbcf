/* One collective, from the caller's arguments to what the executor needs. */
#pragma once

#include <muster/request.h>

#include "client/comm/comm.h"
#include "client/executor/prepared_call.h"

/* Refuses bad arguments. The call borrows from the layout, and no longer from `stated`. */
muster_status call_prepare(const muster_comm *comm, const muster_collective *stated,
                           struct block_offsets *offsets, struct call *call, muster_error *error);

/* Checks all but the buffers, and gives the header that the call would have. */
muster_status call_describe(const muster_comm *comm, const muster_collective *stated,
                            struct header *out, muster_error *error);

bool call_has_root(muster_operation operation);
