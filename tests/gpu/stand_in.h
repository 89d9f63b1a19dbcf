/* What the two stand-ins share. They follow the manuals of the CUDA driver and of NCCL, which is no
 * proof of how the real ones behave. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "client/cuda_loader/nccl.h"
#include "client/cuda_loader/nccl_key.h"

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(name, symbol, ...) EXPORTED unsigned symbol(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)
NCCL_FUNCTIONS(DECLARE, struct nccl_id, struct nccl_config)
EXPORTED unsigned ncclSetEncryption(const struct nccl_key_config *);
EXPORTED const char *ncclGetErrorString(unsigned);
EXPORTED const char *ncclGetLastError(nccl_comm);

/* Where the bytes at a device's address really are. The address itself cannot be read. */
EXPORTED void *stand_in_reach(cuda_address address, size_t bytes);

/* How many copies to the host were asked for. */
EXPORTED size_t stand_in_count_downloads(void);

/* Ends the process on a misuse that the real library would punish in ways that are harder to see.
 */
#define DEMAND(condition)                                                                          \
    ((condition) ? (void)0 : (fprintf(stderr, "the stand-in demands %s\n", #condition), abort()))

static inline long stand_in_setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? strtol(text, NULL, 10) : otherwise;
}
