/* The part of NCCL's interface that we use. tests/gpu/declarations.c compares it with NCCL's. */
#pragma once

#include <limits.h>
#include <muster/tensor.h>

#include "client/cuda_loader/driver.h"

typedef struct ncclComm *nccl_comm;

struct nccl_id {
    char bytes[128];
};

/* ncclConfig_t as of NCCL 2.26. Later releases read `size` and `version`, and use defaults for the
 * fields that this struct lacks. INT_MIN and NULL leave a field to NCCL. */
struct nccl_config {
    size_t size;
    unsigned magic;
    unsigned version;
    int is_blocking;
    int cluster_size;
    int least_blocks;
    int most_blocks;
    const char *network;
    int shares_on_split;
    int traffic_class;
};
#define NCCL_CONFIG(blocks)                                                                        \
    ((struct nccl_config){sizeof(struct nccl_config), 0xcafebeef, 22600, blocks, INT_MIN, INT_MIN, \
                          INT_MIN, NULL, INT_MIN, INT_MIN})

enum {
    /* Earlier releases tie non-blocking calls to the calling thread. */
    NCCL_LEAST_RELEASE = 22700,
    NCCL_IN_PROGRESS = 7,
    NCCL_LACKS = 255
};

/* Each row has our name for a function, its symbol, and its parameters. Every function returns 0 or
 * an error's number. */
#define NCCL_FUNCTIONS(X, id, config)                                                              \
    X(get_version, ncclGetVersion, int *)                                                          \
    X(make_id, ncclGetUniqueId, id *)                                                              \
    X(init, ncclCommInitRankConfig, nccl_comm *, int, id, int, config *)                           \
    X(get_state, ncclCommGetAsyncError, nccl_comm, unsigned *)                                     \
    X(abort, ncclCommAbort, nccl_comm)                                                             \
    X(finalize, ncclCommFinalize, nccl_comm)                                                       \
    X(destroy, ncclCommDestroy, nccl_comm)                                                         \
    X(allreduce, ncclAllReduce, const void *, void *, size_t, unsigned, unsigned, nccl_comm,       \
      cuda_stream)                                                                                 \
    X(reduce_scatter, ncclReduceScatter, const void *, void *, size_t, unsigned, unsigned,         \
      nccl_comm, cuda_stream)                                                                      \
    X(allgather, ncclAllGather, const void *, void *, size_t, unsigned, nccl_comm, cuda_stream)    \
    X(broadcast, ncclBroadcast, const void *, void *, size_t, unsigned, int, nccl_comm, cuda_stream)

/* Each row of these two tables has our constant, NCCL's name, and NCCL's number. */
#define NCCL_TYPES(X)                                                                              \
    X(MUSTER_I8, ncclInt8, 0)                                                                      \
    X(MUSTER_U8, ncclUint8, 1)                                                                     \
    X(MUSTER_I32, ncclInt32, 2)                                                                    \
    X(MUSTER_U32, ncclUint32, 3)                                                                   \
    X(MUSTER_I64, ncclInt64, 4)                                                                    \
    X(MUSTER_U64, ncclUint64, 5)                                                                   \
    X(MUSTER_F16, ncclFloat16, 6)                                                                  \
    X(MUSTER_F32, ncclFloat32, 7)                                                                  \
    X(MUSTER_F64, ncclFloat64, 8)                                                                  \
    X(MUSTER_BF16, ncclBfloat16, 9)
#define NCCL_REDUCTIONS(X)                                                                         \
    X(MUSTER_SUM, ncclSum, 0)                                                                      \
    X(MUSTER_PROD, ncclProd, 1)                                                                    \
    X(MUSTER_MAX, ncclMax, 2)                                                                      \
    X(MUSTER_MIN, ncclMin, 3)                                                                      \
    X(MUSTER_AVG, ncclAvg, 4)

struct nccl {
#define FIELD(name, symbol, ...) unsigned (*name)(__VA_ARGS__);
    NCCL_FUNCTIONS(FIELD, struct nccl_id, struct nccl_config)
#undef FIELD
    const char *(*name_error)(unsigned);
    const char *(*explain)(nccl_comm);
    int release;
};

/* Loads NCCL from that path. The error says what is missing or too old, and what to do. */
muster_status nccl_load(struct nccl *nccl, const char *path, muster_error *error);

/* Turns NCCL's result into a status, where NCCL_IN_PROGRESS is no failure. `what` names the action
 * in the error. */
muster_status nccl_check(const struct nccl *nccl, unsigned result, const char *what,
                         muster_error *error);

/* Gives NCCL's number for a type, or NCCL_LACKS. */
unsigned nccl_type(muster_dtype dtype);

/* Gives NCCL's number for a reduction, or NCCL_LACKS. */
unsigned nccl_reduction(muster_op op);

/* Expands to a release's three numbers, for "%d.%d.%d". */
#define NCCL_RELEASE_PARTS(release)                                                                \
    (release) / ((release) < 10000 ? 1000 : 10000),                                                \
        (release) % ((release) < 10000 ? 1000 : 10000) / 100, (release) % 100
