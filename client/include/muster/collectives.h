/* Collectives. Every member makes the same calls in the same order, with the same count, type,
 * reduction and root. A call blocks until this rank's part is done; its buffers are free after
 * that. Counts are in elements. Buffers need no alignment, and may be NULL if the count is 0.
 *
 * A bad argument is refused with MUSTER_INVALID_ARGUMENT and touches nothing. Any other failure
 * leaves the output undefined and sticks to the communicator, on every member:
 *   MUSTER_ABORTED            a member was lost, has finished, or cannot be reached;
 *   MUSTER_INVALID_ARGUMENT   members disagree on a call (MUSTER_REASON_MISMATCH);
 *   MUSTER_DEADLINE_EXCEEDED  a call made no progress for the op timeout;
 *   MUSTER_CANCELLED          this node's `interrupted` callback said so.
 * The error's rank is a rank of this communicator, or -1 if the node behind it is no member. */
#ifndef MUSTER_COLLECTIVES_H
#define MUSTER_COLLECTIVES_H

#include <muster/comm.h>
#include <muster/tensor.h>

/* Reduces all members' `in` into every member's `out`; all get the same bytes. in == out is in
 * place, and any other overlap is refused. */
MUSTER_API muster_status muster_allreduce(muster_comm *comm, const void *in, void *out,
                                          size_t count, muster_dtype dtype, muster_op op,
                                          muster_error *error);

/* Joins all members' `count` elements in `out`, by rank. In place, this rank's elements lie where
 * they belong in `out` already, and `in` points either at them or at `out`. */
MUSTER_API muster_status muster_allgather(muster_comm *comm, const void *in, void *out,
                                          size_t count, muster_dtype dtype, muster_error *error);

/* Copies the root's buffer into everyone else's. The root may return before the others have it. */
MUSTER_API muster_status muster_broadcast(muster_comm *comm, void *buffer, size_t count,
                                          muster_dtype dtype, int32_t root, muster_error *error);

/* Returns once every member has called it. */
MUSTER_API muster_status muster_barrier(muster_comm *comm, muster_error *error);

#endif
