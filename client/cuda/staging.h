/* A collective on GPU memory as a pipeline of ones on pinned host memory. While the caller's thread
 * runs one chunk over the links, a stream brings the next and another takes the last one back. */
#pragma once

#include "client/cuda/device.h"

enum {
    STAGING_SLOTS = 3
};

struct staging_slot {
    cuda_event downloaded;
    cuda_event uploaded;
};

/* Zero it, and set the first two. It takes the rest when it is first used. */
struct staging {
    const struct device *device;
    size_t chunk_bytes;

    cuda_stream down;
    cuda_stream up;
    cuda_event began;
    cuda_event ended; /* Of the last call, or NULL. */
    struct staging_slot slots[STAGING_SLOTS];
    size_t next_slot;
    uint8_t *memory;
    size_t slot_bytes;
};

/* Any failure sticks to the communicator, and names the call. */
muster_status staging_run(struct staging *staging, const struct device_call *call,
                          muster_error *error);
muster_status staging_wait(const struct staging *staging, muster_error *error);
void staging_fini(struct staging *staging);
