/* `muster bench` on GPU memory. */
#pragma once

#include <muster/cuda.h>
#include <stdbool.h>

struct bench_device;

/* Every rank calls it. */
muster_status bench_device_new(muster_comm *comm, int32_t ordinal, struct bench_device **out,
                               muster_error *error);
void bench_device_free(struct bench_device *device);

/* Replaces the device's input or output with a copy of that. */
muster_status bench_device_put(struct bench_device *device, bool is_output, const void *data,
                               size_t bytes, muster_error *error);
muster_status bench_device_get_output(struct bench_device *device, void *data, muster_error *error);

/* On the device's buffers, and in place if the collective has no input. It waits for the end. */
muster_status bench_device_run(struct bench_device *device, muster_collective collective,
                               muster_error *error);
