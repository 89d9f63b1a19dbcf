/* Instances: collectives whose arguments the members have agreed on through the scheduler. */
#pragma once

#include <muster/instance.h>

#include "client/executor/header.h"

struct muster_instance {
    muster_comm *comm;
    muster_collective collective;
    struct header header;
    int32_t source;
    /* The name of the GPU implementation, as a static string; or NULL for host memory. */
    const char *device_implementation;
};

/* Does the work of muster_instance_resolve. `device_implementation` is NULL for host memory. */
muster_status instance_new(muster_comm *comm, const char *key,
                           const muster_instance_options *options,
                           const char *device_implementation, muster_instance **out,
                           muster_error *error);

/* Gives the instance's collective with these buffers. */
muster_collective instance_with_buffers(const muster_instance *instance, const void *in, void *out);
