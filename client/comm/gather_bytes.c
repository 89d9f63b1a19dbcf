/* An allgather of byte strings: first their lengths, and then the bytes. */
#include <stdlib.h>

#include "client/comm/comm.h"

static_assert(sizeof(size_t) == sizeof(uint64_t), "lengths travel as MUSTER_U64");

/* The other ranks are about to send, so the communicator must fail rather than leave them
 * waiting. */
static muster_status fail_for_memory(muster_comm *comm, muster_error *error)
{
    comm_report_own_failure(comm, "it has no memory for the gathered bytes");
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED, "there is no memory for the gathered bytes");
}

/* The result is one block of memory, which holds the struct, the offsets and the bytes. */
static muster_status gather(muster_comm *comm, const void *in, const size_t *sizes,
                            muster_gathered **out, muster_error *error)
{
    const size_t ranks = comm->topology.size;
    size_t total = sizeof **out + (ranks + 1) * sizeof(size_t);
    for (size_t rank = 0; rank < ranks; rank++) {
        if (__builtin_add_overflow(total, sizes[rank], &total) || total > PTRDIFF_MAX)
            return fail_for_memory(comm, error);
    }
    muster_gathered *gathered = malloc(total);
    if (gathered == NULL)
        return fail_for_memory(comm, error);

    size_t *offsets = (size_t *)(gathered + 1);
    uint8_t *data = (uint8_t *)(offsets + ranks + 1);
    *gathered = (muster_gathered){data, offsets};
    offsets[0] = 0;
    for (size_t rank = 0; rank < ranks; rank++)
        offsets[rank + 1] = offsets[rank] + sizes[rank];
    const muster_status status = muster_allgatherv(comm, in, data, sizes, MUSTER_U8, error);
    if (status == MUSTER_OK)
        *out = gathered;
    else
        free(gathered);
    return status;
}

muster_status muster_allgather_bytes(muster_comm *comm, const void *in, size_t size,
                                     muster_gathered **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "allgather_bytes: the communicator is NULL");
    if (out == NULL || (in == NULL && size > 0)) {
        /* This function counts as two calls. */
        comm_number_call(comm);
        comm_number_call(comm);
        return error_set(error, MUSTER_INVALID_ARGUMENT, "allgather_bytes: %s is NULL",
                         out == NULL ? "out" : "in");
    }
    size_t *sizes = calloc(comm->topology.size, sizeof *sizes);
    muster_status status = sizes != NULL
                               ? muster_allgather(comm, &size, sizes, 1, MUSTER_U64, error)
                               : fail_for_memory(comm, error);
    if (status == MUSTER_OK)
        status = gather(comm, in, sizes, out, error);
    free(sizes);
    return status;
}

void muster_gathered_free(muster_gathered *gathered)
{
    free(gathered);
}
