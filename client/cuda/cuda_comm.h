/* A CUDA communicator's insides. */
#pragma once

#include <muster/cuda.h>

#include "client/cuda/nccl_watchdog.h"
#include "client/cuda/staging.h"

struct muster_cuda {
    struct device device;
    bool uses_nccl;
    struct staging staging;
    struct nccl_watchdog watchdog;
};

static inline const char *implementation_name(bool is_nccl)
{
    return is_nccl ? "nccl" : "staged";
}
