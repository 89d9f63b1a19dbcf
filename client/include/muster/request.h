/* Non-blocking collectives. A thread of the communicator's own runs them, in the order in which
 * they were started, while the caller computes. They pair with the other members' calls in that
 * order, whether those block or not. A blocking call first waits for the requests before it. */
#ifndef MUSTER_REQUEST_H
#define MUSTER_REQUEST_H

#include <muster/collectives.h>

typedef struct muster_request muster_request;

/* Any collective, with the arguments that <muster/collectives.h> describes. Start from
 * {.size = sizeof(muster_collective)}. Fields that the operation does not have are ignored. */
typedef struct muster_collective {
    size_t size;
    muster_operation operation;
    muster_dtype dtype;
    muster_op op;
    int32_t root;
    const void *in;
    void *out; /* Also a broadcast's buffer. */
    size_t count;
    const size_t *in_counts;  /* For MUSTER_REDUCE_SCATTERV and MUSTER_ALLTOALLV. */
    const size_t *out_counts; /* For MUSTER_ALLGATHERV and MUSTER_ALLTOALLV. */
    int64_t timeout_ms;       /* If not 0, the op timeout of this call alone. */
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
 * buffers belong to the library until the request has ended. Up to 1024 may await their wait. On
 * failure *out is NULL. A refused start still counts as a call. */
MUSTER_API muster_status muster_start(muster_comm *comm, const muster_collective *collective,
                                      muster_request **out, muster_error *error);

/* The same, for a caller that will wait for the request straight away. If no earlier request is
 * running, the call begins on the caller's thread, which spares a short call two thread switches.
 * After 100 ms the communicator's thread takes it over, and this returns. It does not ask the
 * node's `interrupted` callback. */
MUSTER_API muster_status muster_start_inline(muster_comm *comm, const muster_collective *collective,
                                             muster_request **out, muster_error *error);

/* The same call, but blocking, and on the caller's thread. */
MUSTER_API muster_status muster_run(muster_comm *comm, const muster_collective *collective,
                                    muster_error *error);

/* Whether the request has ended, well or badly. It never blocks. Non-zero for NULL. */
MUSTER_API int muster_request_test(const muster_request *request);

/* Has `ended` called once when the request has ended, well or badly: on a thread of the library's,
 * or before this returns if it has ended already. The function must be brief and must not call the
 * library; it would typically wake another thread. It has returned by the time that the request's
 * wait, or muster_comm_free, does. A request has one callback, so a second replaces the first.
 * Accepts a NULL request. */
MUSTER_API void muster_request_on_end(muster_request *request, void (*ended)(void *context),
                                      void *context);

/* Waits for the end, gives the call's outcome, and releases the request. Call it once for each
 * request, in any order, from any one thread. Freeing the communicator first aborts it if a request
 * is still running, and releases them all. An interrupted wait aborts the communicator too. */
MUSTER_API muster_status muster_request_wait(muster_request *request, muster_error *error);

/* Waits for and releases all of them, skipping NULL, and gives the first failure in the list. */
MUSTER_API muster_status muster_request_wait_all(muster_request *const *requests, size_t count,
                                                 muster_error *error);

#endif
