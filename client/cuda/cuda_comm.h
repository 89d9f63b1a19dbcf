/* The data of a CUDA communicator. cuda_comm.c makes and frees it, and calls.c runs its
 * collectives. */
#pragma once

#include <muster/cuda.h>

#include "client/cuda/nccl_watchdog.h"
#include "client/cuda/staging.h"

struct muster_cuda {
    struct device device;
    bool uses_nccl;
    muster_nccl_attachment *attachment; /* This is NULL if NCCL uses its own networks. */
    struct staging staging;
    struct nccl_watchdog watchdog;
};

static inline const char *implementation_name(bool is_nccl)
{
    return is_nccl ? "nccl" : "staged";
}
