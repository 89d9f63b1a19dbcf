/* Runs a collective on GPU memory as a pipeline of collectives on pinned host memory. While the
 * caller's thread runs one chunk over the links, one stream downloads the next chunk and another
 * uploads the previous one. */
#pragma once

#include "client/cuda/device.h"

enum {
    STAGING_SLOTS = 3
};

struct staging_slot {
    cuda_event downloaded;
    cuda_event uploaded;
};

/* Zero this, and set `device` and `chunk_bytes`. Its streams, events and memory are made on first
 * use. */
struct staging {
    const struct device *device;
    size_t chunk_bytes;

    cuda_stream down;
    cuda_stream up;
    cuda_event began;
    /* Recorded after the last call's copies. It is NULL before the first call. */
    cuda_event ended;
    struct staging_slot slots[STAGING_SLOTS];
    size_t next_slot;
    uint8_t *memory;
    size_t slot_bytes;
};

/* Returns when the network's part is done; the last uploads follow on the call's stream. Any
 * failure sticks to the communicator, and its message names the call. */
muster_status staging_run(struct staging *staging, const struct device_call *call,
                          muster_error *error);

/* Waits until the last call's copies have ended. */
muster_status staging_wait(const struct staging *staging, muster_error *error);

/* Releases the streams, events and memory. Memory that a stuck stream may still copy stays
 * pinned. */
void staging_fini(struct staging *staging);
