/* Non-blocking collectives. A thread of the communicator's own runs them, in the order in which
 * they were started, while the caller computes. They pair with the other members' calls in that
 * order, whether those block or not. A blocking call first waits for the requests before it. */
#ifndef MUSTER_REQUEST_H
#define MUSTER_REQUEST_H

#include <muster/collectives.h>

/* A handle on a collective or a message that has been started. */
typedef struct muster_request muster_request;

/* Any collective, with the arguments that <muster/collectives.h> describes. Start from
 * {.size = sizeof(muster_collective)}. Fields that the operation does not have are ignored. */
typedef struct muster_collective {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* Which collective this is. */
    muster_operation operation;
    /* The type of the elements. */
    muster_dtype dtype;
    /* The reduction. */
    muster_op op;
    /* The root's rank. */
    int32_t root;
    /* The input buffer. */
    const void *in;
    /* The output buffer, which is also a broadcast's one buffer. */
    void *out;
    /* How many elements one rank's block has. */
    size_t count;
    /* The length of each rank's block in `in`, for MUSTER_REDUCE_SCATTERV and MUSTER_ALLTOALLV. */
    const size_t *in_counts;
    /* The length of each rank's block in `out`, for MUSTER_ALLGATHERV and MUSTER_ALLTOALLV. */
    const size_t *out_counts;
    /* If not 0, this is the op timeout of this call alone. */
    int64_t timeout_ms;
} muster_collective;

/* How many blocks one of a collective's buffers holds. A block is one rank's share of the data. */
enum {
    /* The operation has no such buffer. */
    MUSTER_BLOCKS_NONE = 0,
    /* The buffer holds one block. */
    MUSTER_BLOCKS_ONE = 1,
    /* The buffer holds a block of `count` elements for each rank. */
    MUSTER_BLOCKS_ALL = 2,
    /* The buffer holds a block for each rank, of the length that its list of counts gives. */
    MUSTER_BLOCKS_LISTED = 3
};

/* What a collective needs of one rank's buffers. Set `size` before asking. A broadcast has a single
 * buffer, which is described as both the input and the output. */
typedef struct muster_buffer_sizes {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* How many elements `in` must hold on this rank. */
    size_t in_count;
    /* How many elements `out` must hold on this rank. */
    size_t out_count;
    /* The MUSTER_BLOCKS_ value that describes `in`, on the ranks that use it. */
    int32_t in_blocks;
    /* The MUSTER_BLOCKS_ value that describes `out`, on the ranks that use it. */
    int32_t out_blocks;
    /* Whether this rank uses `in`. In a scatter, only the root does. */
    int32_t uses_in;
    /* Whether this rank uses `out`. In a reduce or a gather, only the root does. */
    int32_t uses_out;
    /* Whether the operation combines elements, and so reads `op`. */
    int64_t is_reduction;
} muster_buffer_sizes;

/* Works out the buffers that a collective needs on rank `rank` of `size`. The library takes a
 * buffer's length on trust, so a language binding can use this to check it first. Only the
 * operation, the root and the counts are read. A NULL list of counts is taken as all zeros, so that
 * the form of the buffers can be asked for before their lengths are known. This exchanges nothing,
 * and any thread may call it. */
MUSTER_API muster_status muster_collective_buffer_sizes(const muster_collective *collective,
                                                        int32_t rank, int32_t size,
                                                        muster_buffer_sizes *out,
                                                        muster_error *error);

/* Checks the arguments and queues the call. The struct and its lists of counts are copied; the
 * buffers belong to the library until the request has ended. A communicator may have up to 1024
 * requests that have not been waited for. On failure *out is NULL. A refused start still counts as
 * a call. */
MUSTER_API muster_status muster_start(muster_comm *comm, const muster_collective *collective,
                                      muster_request **out, muster_error *error);

/* Like muster_start, for a caller that will wait for the request straight away. If no earlier
 * request is running, the call begins on the caller's thread, which spares a short call two thread
 * switches. After 100 ms the communicator's thread takes it over, and this returns. It does not ask
 * the node's `interrupted` callback. */
MUSTER_API muster_status muster_start_inline(muster_comm *comm, const muster_collective *collective,
                                             muster_request **out, muster_error *error);

/* Runs the collective that the struct describes on the caller's thread, and blocks until it has
 * ended. */
MUSTER_API muster_status muster_run(muster_comm *comm, const muster_collective *collective,
                                    muster_error *error);

/* Says whether the request has ended, in success or failure. It never blocks, and returns non-zero
 * for NULL. */
MUSTER_API int muster_request_test(const muster_request *request);

/* Has `ended` called once when the request has ended, in success or failure. The callback runs on a
 * thread of the library's, or before this returns if the request has ended already. It must be
 * brief and must not call the library; it would typically wake another thread. It has returned by
 * the time that muster_request_wait or muster_comm_free returns. A request has one callback, so a
 * second replaces the first. Accepts a NULL request. */
MUSTER_API void muster_request_on_end(muster_request *request, void (*ended)(void *context),
                                      void *context);

/* Waits for the request to end, gives its outcome, and releases it. Call this once for each
 * request, in any order, from any one thread. Freeing the communicator instead releases all of its
 * requests, and aborts the communicator if one is still running. An interrupted wait aborts the
 * communicator too. */
MUSTER_API muster_status muster_request_wait(muster_request *request, muster_error *error);

/* Waits for and releases all of the requests, skipping NULL, and gives the first failure in the
 * list. */
MUSTER_API muster_status muster_request_wait_all(muster_request *const *requests, size_t count,
                                                 muster_error *error);

#endif
