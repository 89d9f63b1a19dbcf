/* An instance's insides. */
#pragma once

#include <muster/instance.h>

#include "client/executor/header.h"

struct muster_instance {
    muster_comm *comm;
    muster_collective collective;
    struct header header;
    int32_t source;
    const char *device_implementation; /* A static string, or NULL for host memory. */
};

muster_status instance_new(muster_comm *comm, const char *key,
                           const muster_instance_options *options,
                           const char *device_implementation, muster_instance **out,
                           muster_error *error);

muster_collective instance_with_buffers(const muster_instance *instance, const void *in, void *out);
