/* The blocking collectives, which run on the calling thread after any that were started before
 * them. */
#pragma once

#include <muster/request.h>

/* Like muster_run, for a struct that has been through options_copy. */
muster_status comm_run(muster_comm *comm, const muster_collective *collective, muster_error *error);

/* Like comm_run, but headers and errors name the operation `label`, so that the call pairs only
 * with one that has the same label. */
muster_status comm_run_as(muster_comm *comm, muster_operation label,
                          const muster_collective *collective, muster_error *error);

/* Runs one piece of a longer call. The headers carry `whole_count`, since that is what the ranks
 * must agree on. */
muster_status comm_run_piece(muster_comm *comm, const muster_collective *piece, size_t whole_count,
                             muster_error *error);
