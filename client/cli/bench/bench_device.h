/* `muster bench` on GPU memory. */
#pragma once

#include <muster/cuda.h>
#include <stdbool.h>

struct bench_device;

/* Sets up the GPU with that ordinal. Every rank must call this. */
muster_status bench_device_new(muster_comm *comm, int32_t ordinal, struct bench_device **out,
                               muster_error *error);
void bench_device_free(struct bench_device *device);

/* Replaces the device's input or output buffer with a copy of `data`. */
muster_status bench_device_put(struct bench_device *device, bool is_output, const void *data,
                               size_t bytes, muster_error *error);
muster_status bench_device_get_output(struct bench_device *device, void *data, muster_error *error);

/* Runs the collective on the device's buffers, in place if it has no input, and waits for it to
 * end. */
muster_status bench_device_run(struct bench_device *device, muster_collective collective,
                               muster_error *error);
