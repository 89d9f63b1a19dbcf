#include "client/cuda_loader/nccl.h"

#include "client/cuda_loader/library.h"

#define ADVICE "install NCCL 2.27 or a later 2, or set MUSTER_NCCL_PATH to its libnccl.so.2"

muster_status nccl_load(struct nccl *nccl, const char *path, muster_error *error)
{
#define SYMBOL(name, symbol, ...) {#symbol, offsetof(struct nccl, name)},
    static const struct symbol symbols[] = {NCCL_FUNCTIONS(SYMBOL, , ) SYMBOL(
        name_error, ncclGetErrorString, ) SYMBOL(explain, ncclGetLastError, )};
    /* The version is checked first, since an old release lacks the other functions. */
    muster_status status = library_load(path, symbols, 1, nccl, error);
    if (status == MUSTER_OK && (nccl->get_version(&nccl->release) != 0 ||
                                nccl->release < NCCL_LEAST_RELEASE || nccl->release >= 30000))
        return error_set(error, MUSTER_FAILED_PRECONDITION, "%.200s is NCCL %d.%d.%d; " ADVICE,
                         path, NCCL_RELEASE_PARTS(nccl->release));
    if (status == MUSTER_OK)
        status = library_load(path, symbols, COUNT_OF(symbols), nccl, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "there is no NCCL; " ADVICE);
}

muster_status nccl_check(const struct nccl *nccl, unsigned result, const char *what,
                         muster_error *error)
{
    if (result == 0 || result == NCCL_IN_PROGRESS)
        return MUSTER_OK;
    const char *detail = nccl->explain(NULL);
    return error_set(error, MUSTER_INTERNAL, "%s: %.100s%s%.200s", what, nccl->name_error(result),
                     detail != NULL && detail[0] != '\0' ? ": " : "", detail != NULL ? detail : "");
}

#define CASE(ours, theirs, number)                                                                 \
    case ours:                                                                                     \
        return number;

unsigned nccl_type(muster_dtype dtype)
{
    switch (dtype) {
        NCCL_TYPES(CASE)
    default:
        return NCCL_LACKS;
    }
}

unsigned nccl_reduction(muster_op op)
{
    switch (op) {
        NCCL_REDUCTIONS(CASE)
    default:
        return NCCL_LACKS;
    }
}
