/* A communicator's GPU: checking what callers say of it, and waiting for it without hanging. The
 * context must be the thread's. */
#pragma once

#include <muster/request.h>

#include "client/comm/comm.h"
#include "client/cuda_loader/driver.h"

struct device {
    struct driver driver;
    muster_comm *comm;
};

/* A collective whose arguments have been checked. In place, each buffer is where its bytes lie. */
struct device_call {
    muster_collective collective;
    size_t element_bytes;
    size_t in_blocks; /* 0 for a broadcast's input where it has none, and its output on the root. */
    size_t out_blocks;
    cuda_stream stream;
};

muster_status device_check_operation(muster_operation operation, muster_error *error);
muster_status device_prepare(const struct device *device, const muster_collective *stated,
                             void *stream, struct device_call *out, muster_error *error);

/* Gives the communicator's failure, if it has one. */
muster_status device_check_comm(const struct device *device, muster_error *error);

/* Fails the communicator for a reason of this rank's own, so that no other waits for it. Gives
 * the cause that came first. */
muster_status device_report_failure(const struct device *device, const muster_error *cause,
                                    muster_error *error);

/* Sets *is_over, or fails. */
typedef muster_status device_probe(void *context, bool *is_over, muster_error *error);

struct device_wait {
    device_probe *probe;
    void *context;
    int64_t timeout_ms;
    const char *what;
};

/* Until it is over. A timeout or an interruption fails the communicator, and that ends it too. */
muster_status device_await(const struct device *device, const struct device_wait *wait,
                           muster_error *error);

muster_status device_await_event(const struct device *device, cuda_event event,
                                 muster_error *error);
muster_status device_query_event(const struct device *device, cuda_event event, bool *is_over,
                                 muster_error *error);
