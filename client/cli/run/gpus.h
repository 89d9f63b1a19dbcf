/* The GPUs that a rank will see, and their NUMA nodes. This reads the kernel's files, because
 * loading the CUDA driver into the launcher would take seconds. */
#pragma once

#include <stdbool.h>

enum {
    GPUS_MOST = 64,
    NODE_UNKNOWN = -1
};

struct gpus {
    int count;            /* NVIDIA's visible devices. */
    int nodes[GPUS_MOST]; /* By CUDA's device number; NODE_UNKNOWN where that is in doubt. */
    bool has_others;      /* There are accelerators whose numbering we do not know. */
};

/* Follows CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER. `root` is "" except in tests. */
void gpus_read(const char *root, struct gpus *gpus);
