/* The host's processors and GPUs, as far as this process may use them. */
#pragma once

#include <sched.h>
#include <stdint.h>

#include "client/cli/run/gpus.h"

/* One hardware thread. */
struct topology_cpu {
    int number;
    int core; /* The lowest CPU number in its physical core. */
    int node; /* Its NUMA node. */
};

struct topology {
    struct topology_cpu cpus[CPU_SETSIZE]; /* The allowed CPUs, sorted by node and then by core. */
    int cpu_count;
    int host_node_count;  /* NUMA nodes that have any CPU, allowed or not. */
    uint32_t quota_cores; /* What the cgroup allows, or UINT32_MAX. */
    struct gpus gpus;
};

/* `root` is "" except in tests. Where files are missing, each CPU is taken for a core on node 0. */
void topology_read(const char *root, const cpu_set_t *allowed, struct topology *topology);
