/* Checks a collective's arguments, chooses its algorithm, and puts it in the form that the executor
 * needs. */
#pragma once

#include <muster/request.h>

#include "client/comm/comm.h"
#include "client/executor/prepared_call.h"

/* Fills in `call`, or refuses bad arguments. The call borrows from `offsets` and the buffers, but
 * not from `stated` or its lists. */
muster_status call_prepare(const muster_comm *comm, const muster_collective *stated,
                           struct block_offsets *offsets, struct call *call, muster_error *error);

/* Checks everything but the buffers, and gives the header that the call would have. */
muster_status call_describe(const muster_comm *comm, const muster_collective *stated,
                            struct header *out, muster_error *error);

/* The operation must be a valid one. */
bool call_has_root(muster_operation operation);
