/* Collectives on GPU memory. The library loads the CUDA driver, and NCCL if that is asked for, when
 * they are first needed; neither this header nor its user needs the toolkit.
 *
 * Arguments and errors are as in <muster/collectives.h>, and a call counts as a use of the
 * communicator underneath. Buffers are memory of the one device. `stream` is a cudaStream_t or a
 * CUstream of its primary context, which is the runtime's; NULL is the legacy default stream. A
 * call sees what was put on that stream before it, and what is put there later sees its result.
 *
 * A staged call returns when the network's part is done, and an NCCL call when it has been queued.
 * A failure releases the stream and leaves the output undefined, so call muster_cuda_wait before
 * anything that cannot be undone. */
#ifndef MUSTER_CUDA_H
#define MUSTER_CUDA_H

#include <muster/instance.h>

/* A handle that joins a communicator to one GPU. */
typedef struct muster_cuda muster_cuda;

/* The ways in which collectives on GPU memory can travel. */
enum {
    /* Data goes through pinned host memory and the communicator's own links, with all of their
     * checks. */
    MUSTER_CUDA_STAGED = 1,
    /* Data goes through NCCL, which sends over Muster's links unless the transport is plaintext.
     * Calls are compared only at muster_cuda_wait, and a refused one fails the communicator. Calls
     * that NCCL cannot do are staged. */
    MUSTER_CUDA_NCCL = 2
};

/* The options of muster_cuda_new. Start from {.size = sizeof(muster_cuda_options)}. Zero and NULL
 * mean the default. All members must have the same implementation and chunk size. */
typedef struct muster_cuda_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* MUSTER_CUDA_STAGED or MUSTER_CUDA_NCCL. The default is MUSTER_CUDA_IMPLEMENTATION, or else
     * staged. */
    int64_t implementation;
    /* The path of NCCL's library. The default is MUSTER_NCCL_PATH, or else "libnccl.so.2". */
    const char *nccl_path;
    /* How much is staged at a time; 4 MiB by default. Three such chunks are pinned. */
    int64_t chunk_bytes;
    /* How long NCCL may take to connect. The default is the node's join timeout. */
    int64_t init_timeout_ms;
} muster_cuda_options;

/* Makes a CUDA communicator. Every member calls this, each with a device's ordinal. If one has no
 * driver, device or NCCL, all get its error, and the communicator is unharmed. Options may be NULL.
 * On failure *out is NULL. */
MUSTER_API muster_status muster_cuda_new(muster_comm *comm, int32_t device,
                                         const muster_cuda_options *options, muster_cuda **out,
                                         muster_error *error);

/* Frees a CUDA communicator, after waiting for its calls unless they have failed. Every member
 * calls this before it frees the communicator underneath. To go on after a loss, free both and make
 * them again. Accepts NULL. */
MUSTER_API void muster_cuda_free(muster_cuda *cuda);

/* Does muster_allreduce on GPU memory. */
MUSTER_API muster_status muster_cuda_allreduce(muster_cuda *cuda, const void *in, void *out,
                                               size_t count, muster_dtype dtype, muster_op op,
                                               void *stream, muster_error *error);

/* Does muster_reduce_scatter on GPU memory. */
MUSTER_API muster_status muster_cuda_reduce_scatter(muster_cuda *cuda, const void *in, void *out,
                                                    size_t count, muster_dtype dtype, muster_op op,
                                                    void *stream, muster_error *error);

/* Does muster_allgather on GPU memory. */
MUSTER_API muster_status muster_cuda_allgather(muster_cuda *cuda, const void *in, void *out,
                                               size_t count, muster_dtype dtype, void *stream,
                                               muster_error *error);

/* Does muster_broadcast on GPU memory. */
MUSTER_API muster_status muster_cuda_broadcast(muster_cuda *cuda, void *buffer, size_t count,
                                               muster_dtype dtype, int32_t root, void *stream,
                                               muster_error *error);

/* Runs an allreduce, reduce-scatter, allgather or broadcast that is described by a struct. */
MUSTER_API muster_status muster_cuda_run(muster_cuda *cuda, const muster_collective *collective,
                                         void *stream, muster_error *error);

/* Blocks until every call so far has ended on the device, or gives the cause and the rank. Under
 * NCCL it is a collective, since one rank alone cannot know that its result is whole. */
MUSTER_API muster_status muster_cuda_wait(muster_cuda *cuda, muster_error *error);

/* Does muster_instance_resolve for GPU memory. muster_instance_implementation then gives "staged"
 * or "nccl", which the scheduler has found to be the same on all ranks. */
MUSTER_API muster_status muster_cuda_instance_resolve(muster_cuda *cuda, const char *key,
                                                      const muster_instance_options *options,
                                                      muster_instance **out, muster_error *error);

/* Runs an instance from muster_cuda_instance_resolve. No other function can run one. */
MUSTER_API muster_status muster_cuda_instance_run(muster_cuda *cuda,
                                                  const muster_instance *instance, const void *in,
                                                  void *out, void *stream, muster_error *error);

/* A handle on a communicator's service to NCCL. */
typedef struct muster_nccl_attachment muster_nccl_attachment;

/* Lets the NCCL communicators that the program makes itself reach the members of `comm` over
 * Muster's links. It needs no GPU. Every member calls this before it starts NCCL, and it counts as
 * two calls on `comm`, which may be freed afterwards. NCCL_NET and NCCL_NET_PLUGIN must be set as
 * `muster run` sets them. If a member cannot load the plug-in, all of them fail with its reason. On
 * failure *out is NULL. */
MUSTER_API muster_status muster_nccl_attach(muster_comm *comm, muster_nccl_attachment **out,
                                            muster_error *error);

/* Frees the attachment. NCCL's connections that are open go on, but it can make no new ones. Call
 * it before muster_node_finish. Accepts NULL. */
MUSTER_API void muster_nccl_detach(muster_nccl_attachment *attachment);

#endif
