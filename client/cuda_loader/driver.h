/* The part of the CUDA driver's interface that we use. tests/gpu/declarations.c compares it with
 * the toolkit's. */
#pragma once

#include <string.h>

#include "common/base/error.h"

typedef struct CUctx_st *cuda_context;
typedef struct CUstream_st *cuda_stream;
typedef struct CUevent_st *cuda_event;
typedef unsigned long long cuda_address;

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_IS_STUB = 34,
    DRIVER_NO_DEVICE = 100,
    DRIVER_NOT_READY = 600,
    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_STREAM_PER_THREAD = 2, /* A special stream handle, which is cudaStreamPerThread. */
    DRIVER_CAPTURE_RELAXED = 2,
    DRIVER_EVENT_NO_TIMING = 2,
    DRIVER_MEMORY_DEVICE = 2,
    DRIVER_POINTER_MEMORY_TYPE = 2,
    DRIVER_POINTER_IS_MANAGED = 8,
    DRIVER_POINTER_DEVICE = 9,
    DRIVER_POINTER_RANGE_START = 11,
    DRIVER_POINTER_RANGE_SIZE = 12
};

/* Each row has our name for a function, its symbol, and its parameters. Every function returns 0 or
 * an error's number. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(init, cuInit, unsigned)                                                                      \
    X(name_error, cuGetErrorName, unsigned, const char **)                                         \
    X(count_devices, cuDeviceGetCount, int *)                                                      \
    X(get_device, cuDeviceGet, int *, int)                                                         \
    X(retain_context, cuDevicePrimaryCtxRetain, cuda_context *, int)                               \
    X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                          \
    X(push_context, cuCtxPushCurrent_v2, cuda_context)                                             \
    X(pop_context, cuCtxPopCurrent_v2, cuda_context *)                                             \
    X(describe_pointer, cuPointerGetAttributes, unsigned, unsigned *, void **, cuda_address)       \
    X(allocate, cuMemAlloc_v2, cuda_address *, size_t)                                             \
    X(free, cuMemFree_v2, cuda_address)                                                            \
    X(pin, cuMemHostAlloc, void **, size_t, unsigned)                                              \
    X(unpin, cuMemFreeHost, void *)                                                                \
    X(upload, cuMemcpyHtoDAsync_v2, cuda_address, const void *, size_t, cuda_stream)               \
    X(download, cuMemcpyDtoHAsync_v2, void *, cuda_address, size_t, cuda_stream)                   \
    X(make_stream, cuStreamCreate, cuda_stream *, unsigned)                                        \
    X(destroy_stream, cuStreamDestroy_v2, cuda_stream)                                             \
    X(is_capturing, cuStreamIsCapturing, cuda_stream, unsigned *)                                  \
    X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, unsigned *)                            \
    X(follow_event, cuStreamWaitEvent, cuda_stream, cuda_event, unsigned)                          \
    X(synchronize, cuStreamSynchronize, cuda_stream)                                               \
    X(launch, cuLaunchHostFunc, cuda_stream, void (*)(void *), void *)                             \
    X(make_event, cuEventCreate, cuda_event *, unsigned)                                           \
    X(destroy_event, cuEventDestroy_v2, cuda_event)                                                \
    X(record_event, cuEventRecord, cuda_event, cuda_stream)                                        \
    X(query_event, cuEventQuery, cuda_event)

/* The driver's functions, and one device's primary context. */
struct driver {
#define FIELD(name, symbol, ...) unsigned (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(FIELD)
#undef FIELD
    int32_t ordinal;
    int device;
    cuda_context context;
};

/* Loads the driver into a zeroed struct, and retains the device's context. The error says what is
 * missing, and what to do. */
muster_status driver_open(struct driver *driver, int32_t ordinal, muster_error *error);

/* Releases the context. Call it even if driver_open failed. */
void driver_close(struct driver *driver);

/* Makes the context the calling thread's current one. */
muster_status driver_enter(const struct driver *driver, muster_error *error);

/* Gives the thread back the context that it had before driver_enter. */
void driver_leave(const struct driver *driver);

/* Turns a driver's result into a status. `what` names the action in the error. */
muster_status driver_check(const struct driver *driver, unsigned result, const char *what,
                           muster_error *error);

static inline cuda_address driver_address(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline void *driver_pointer(cuda_address address)
{
    void *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}
