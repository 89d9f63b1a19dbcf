/* Collectives. Every member makes the same calls in the same order, with the same count, type,
 * reduction and root. A call blocks until this rank's part is done; its buffers are free after
 * that. Counts are in elements. Buffers need no alignment, and may be NULL where they hold nothing.
 *
 * Where a buffer has a block for each rank, the blocks lie one after another, by rank.
 *
 * in == out is in place. If only one of the two has a block for each rank, the other is then this
 * rank's own block within it, and may as well point straight at that. Any other overlap is refused.
 *
 * A bad argument is refused with MUSTER_INVALID_ARGUMENT and touches nothing. Any other failure
 * leaves the output undefined and sticks to the communicator, on every member:
 *   MUSTER_ABORTED            a member was lost, has finished or aborted, or cannot be reached;
 *   MUSTER_INVALID_ARGUMENT   members disagree on a call (MUSTER_REASON_MISMATCH);
 *   MUSTER_DEADLINE_EXCEEDED  a call made no progress for the op timeout;
 *   MUSTER_CANCELLED          this node's `interrupted` callback said so.
 * The error's rank is a rank of this communicator, or -1 if the node behind it is no member. A rank
 * that only sends may return before the others have its data, and so before they find a fault. */
#ifndef MUSTER_COLLECTIVES_H
#define MUSTER_COLLECTIVES_H

#include <muster/comm.h>
#include <muster/tensor.h>

/* Names a collective. Each value stands for the function of the same name below. */
typedef int32_t muster_operation;
enum {
    MUSTER_ALLREDUCE = 1,
    MUSTER_ALLGATHER = 2,
    MUSTER_BROADCAST = 3,
    MUSTER_BARRIER = 4,
    MUSTER_REDUCE = 5,
    MUSTER_REDUCE_SCATTER = 6,
    MUSTER_REDUCE_SCATTERV = 7,
    MUSTER_ALLGATHERV = 8,
    MUSTER_GATHER = 9,
    MUSTER_SCATTER = 10,
    MUSTER_ALLTOALL = 11,
    MUSTER_ALLTOALLV = 12,
};

/* Reduces all members' `in` into every member's `out`. All members get the same bytes, and a rerun
 * gives those bytes again. */
MUSTER_API muster_status muster_allreduce(muster_comm *comm, const void *in, void *out,
                                          size_t count, muster_dtype dtype, muster_op op,
                                          muster_error *error);

/* Reduces all members' `in` into the root's `out` alone. The other members' `out` is ignored. */
MUSTER_API muster_status muster_reduce(muster_comm *comm, const void *in, void *out, size_t count,
                                       muster_dtype dtype, muster_op op, int32_t root,
                                       muster_error *error);

/* Reduces, and gives each member one block of the result. `in` has a block of `count` elements for
 * each rank, and `out` gets the reduction of every member's block for this rank. */
MUSTER_API muster_status muster_reduce_scatter(muster_comm *comm, const void *in, void *out,
                                               size_t count, muster_dtype dtype, muster_op op,
                                               muster_error *error);

/* Like muster_reduce_scatter, but the block for rank r has counts[r] elements. All members pass the
 * same counts. */
MUSTER_API muster_status muster_reduce_scatterv(muster_comm *comm, const void *in, void *out,
                                                const size_t *counts, muster_dtype dtype,
                                                muster_op op, muster_error *error);

/* Gives every member's `out` every member's `in`, as blocks of `count` elements. */
MUSTER_API muster_status muster_allgather(muster_comm *comm, const void *in, void *out,
                                          size_t count, muster_dtype dtype, muster_error *error);

/* Like muster_allgather, but the block from rank r has counts[r] elements. All members pass the
 * same counts. */
MUSTER_API muster_status muster_allgatherv(muster_comm *comm, const void *in, void *out,
                                           const size_t *counts, muster_dtype dtype,
                                           muster_error *error);

/* The result of muster_allgather_bytes: every member's byte string, joined in the order of the
 * ranks. */
typedef struct muster_gathered {
    /* The bytes of all the strings. */
    const uint8_t *data;
    /* Rank r's string runs from data + offsets[r] up to data + offsets[r + 1]. */
    const size_t *offsets;
} muster_gathered;

/* Gathers byte strings whose lengths only their owners know. It counts as two calls. Free *out with
 * muster_gathered_free. On failure *out is NULL. */
MUSTER_API muster_status muster_allgather_bytes(muster_comm *comm, const void *in, size_t size,
                                                muster_gathered **out, muster_error *error);

/* Frees the result of muster_allgather_bytes. Accepts NULL. */
MUSTER_API void muster_gathered_free(muster_gathered *gathered);

/* The root's `out` gets every member's `in` as a block. The others' `out` is ignored. */
MUSTER_API muster_status muster_gather(muster_comm *comm, const void *in, void *out, size_t count,
                                       muster_dtype dtype, int32_t root, muster_error *error);

/* Each member's `out` gets its block of the root's `in`. The others' `in` is ignored. */
MUSTER_API muster_status muster_scatter(muster_comm *comm, const void *in, void *out, size_t count,
                                        muster_dtype dtype, int32_t root, muster_error *error);

/* Sends block r of `in` to rank r, and receives block r of `out` from it. Every block has `count`
 * elements. */
MUSTER_API muster_status muster_alltoall(muster_comm *comm, const void *in, void *out, size_t count,
                                         muster_dtype dtype, muster_error *error);

/* Like muster_alltoall, but with the blocks' lengths in two lists. Rank a's in_counts[b] must equal
 * rank b's out_counts[a]. In place, the two lists must be equal. */
MUSTER_API muster_status muster_alltoallv(muster_comm *comm, const void *in,
                                          const size_t *in_counts, void *out,
                                          const size_t *out_counts, muster_dtype dtype,
                                          muster_error *error);

/* Copies the root's buffer into everyone else's. */
MUSTER_API muster_status muster_broadcast(muster_comm *comm, void *buffer, size_t count,
                                          muster_dtype dtype, int32_t root, muster_error *error);

/* Returns once every member has called it. */
MUSTER_API muster_status muster_barrier(muster_comm *comm, muster_error *error);

/* A reduction that the program defines. Start from {.size = sizeof(muster_reduction)}. */
typedef struct muster_reduction {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The size of one element, from 1 byte to 64 MiB. */
    size_t element_bytes;
    /* Sets left[i] to left[i] combined with right[i]. It must be associative and commutative, and
     * must not call the library. Both arrays are aligned for any standard type. For a request, it
     * runs on the library's thread. It always runs in the default floating-point mode. It returns
     * 0; anything else fails the communicator on every member, and no member gets what it wrote. */
    int (*combine)(void *left, const void *right, size_t count, void *context);
    /* This is passed to `combine`. */
    void *context;
} muster_reduction;

/* Gives an op to use on this communicator with the type MUSTER_CUSTOM. It exchanges nothing;
 * members must add the same reductions in the same order, up to 64.  */
MUSTER_API muster_status muster_comm_add_reduction(muster_comm *comm,
                                                   const muster_reduction *reduction,
                                                   muster_op *out, muster_error *error);

#endif
