/* A communicator's GPU: checking the buffers and streams that a program passes, and waiting for the
 * GPU without hanging. The calling thread must have entered the driver's context. */
#pragma once

#include <muster/request.h>

#include "client/comm/comm.h"
#include "client/cuda_loader/driver.h"

struct device {
    struct driver driver;
    muster_comm *comm;
};

/* A collective whose arguments have been checked. Even for a call in place, `in` points at the
 * first input byte and `out` at the first output byte. */
struct device_call {
    muster_collective collective;
    size_t element_bytes;
    /* How many blocks each buffer holds. A broadcast has no input except on the root, and no output
     * there. */
    size_t in_blocks;
    size_t out_blocks;
    cuda_stream stream;
};

/* Refuses an operation that GPU memory does not have. */
muster_status device_check_operation(muster_operation operation, muster_error *error);

/* Checks the arguments, that the buffers are large enough and on this GPU, and that the stream is
 * not capturing a graph. */
muster_status device_prepare(const struct device *device, const muster_collective *stated,
                             void *stream, struct device_call *out, muster_error *error);

/* Gives the communicator's failure, if it has one. */
muster_status device_check_comm(const struct device *device, muster_error *error);

/* Fails the communicator for a reason of this rank's own, so that no other rank waits for it. Gives
 * that cause, or an earlier one if the communicator had failed already. */
muster_status device_report_failure(const struct device *device, const muster_error *cause,
                                    muster_error *error);

/* Checks, without blocking, whether what is awaited has happened, and sets *is_over. */
typedef muster_status device_probe(void *context, bool *is_over, muster_error *error);

struct device_wait {
    device_probe *probe;
    void *context;
    int64_t timeout_ms;
    const char *what;
};

/* Polls until the probe says that the wait is over, or the communicator fails. A timeout, an
 * interruption or a failed probe fails the communicator. */
muster_status device_await(const struct device *device, const struct device_wait *wait,
                           muster_error *error);

/* Waits for a CUDA event in that way, for at most the op timeout. */
muster_status device_await_event(const struct device *device, cuda_event event,
                                 muster_error *error);

/* Sets *is_over to whether a CUDA event has happened, without blocking. */
muster_status device_query_event(const struct device *device, cuda_event event, bool *is_over,
                                 muster_error *error);
