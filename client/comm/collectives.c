#include "client/comm/collectives.h"

#include "client/algorithms/selection.h"
#include "client/comm/call.h"
#include "client/comm/collective_queue.h"
#include "client/comm/comm.h"
#include "client/comm/progress.h"
#include "client/executor/prepared_call.h"
#include "client/mesh/mesh.h"
#include "client/node/node.h"
#include "common/base/sized_struct.h"

static inline muster_status run_labelled(muster_comm *comm, muster_operation label,
                                         size_t whole_count, const muster_collective *collective,
                                         muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s: the communicator is NULL",
                         operation_name(collective->operation));

    const uint64_t sequence = comm_number_call(comm);
    struct call call;
    muster_status status = node_check_fork(comm->node, error);
    if (status == MUSTER_OK)
        status = call_prepare(comm, collective, &comm->offsets, &call, error);
    call.header.operation = (uint8_t)label;
    if (whole_count != 0)
        call.header.count = whole_count;
    if (status == MUSTER_OK && collective_queue_is_busy(comm->queue))
        status = collective_queue_drain(comm, error);
    if (status == MUSTER_OK && progress_run(comm, &call, sequence, true) != MUSTER_OK) {
        status = error_copy(error, &comm->failure);
        mesh_note_failure_shown(comm->mesh);
    }
    return status == MUSTER_OK ? status : comm_name_call(comm, label, sequence, status, error);
}

muster_status comm_run_as(muster_comm *comm, muster_operation label,
                          const muster_collective *collective, muster_error *error)
{
    return run_labelled(comm, label, 0, collective, error);
}

muster_status comm_run_piece(muster_comm *comm, const muster_collective *piece, size_t whole_count,
                             muster_error *error)
{
    return run_labelled(comm, piece->operation, whole_count, piece, error);
}

muster_status comm_run(muster_comm *comm, const muster_collective *collective, muster_error *error)
{
    return comm_run_as(comm, collective->operation, collective, error);
}

muster_status muster_run(muster_comm *comm, const muster_collective *stated, muster_error *error)
{
    muster_collective collective;
    const muster_status status =
        options_copy(&collective, sizeof collective, stated, "muster_collective", error);
    if (status == MUSTER_OK)
        return comm_run(comm, &collective, error);
    if (comm != NULL)
        comm_number_call(comm);
    return status;
}

#define RUN(...) comm_run(comm, &(muster_collective){.operation = __VA_ARGS__}, error)

muster_status muster_allreduce(muster_comm *comm, const void *in, void *out, size_t count,
                               muster_dtype dtype, muster_op op, muster_error *error)
{
    return RUN(MUSTER_ALLREDUCE, .dtype = dtype, .op = op, .in = in, .out = out, .count = count);
}

muster_status muster_reduce(muster_comm *comm, const void *in, void *out, size_t count,
                            muster_dtype dtype, muster_op op, int32_t root, muster_error *error)
{
    return RUN(MUSTER_REDUCE, .dtype = dtype, .op = op, .root = root, .in = in, .out = out,
               .count = count);
}

muster_status muster_reduce_scatter(muster_comm *comm, const void *in, void *out, size_t count,
                                    muster_dtype dtype, muster_op op, muster_error *error)
{
    return RUN(MUSTER_REDUCE_SCATTER, .dtype = dtype, .op = op, .in = in, .out = out,
               .count = count);
}

muster_status muster_reduce_scatterv(muster_comm *comm, const void *in, void *out,
                                     const size_t *counts, muster_dtype dtype, muster_op op,
                                     muster_error *error)
{
    return RUN(MUSTER_REDUCE_SCATTERV, .dtype = dtype, .op = op, .in = in, .out = out,
               .in_counts = counts);
}

muster_status muster_allgather(muster_comm *comm, const void *in, void *out, size_t count,
                               muster_dtype dtype, muster_error *error)
{
    return RUN(MUSTER_ALLGATHER, .dtype = dtype, .in = in, .out = out, .count = count);
}

muster_status muster_allgatherv(muster_comm *comm, const void *in, void *out, const size_t *counts,
                                muster_dtype dtype, muster_error *error)
{
    return RUN(MUSTER_ALLGATHERV, .dtype = dtype, .in = in, .out = out, .out_counts = counts);
}

muster_status muster_gather(muster_comm *comm, const void *in, void *out, size_t count,
                            muster_dtype dtype, int32_t root, muster_error *error)
{
    return RUN(MUSTER_GATHER, .dtype = dtype, .root = root, .in = in, .out = out, .count = count);
}

muster_status muster_scatter(muster_comm *comm, const void *in, void *out, size_t count,
                             muster_dtype dtype, int32_t root, muster_error *error)
{
    return RUN(MUSTER_SCATTER, .dtype = dtype, .root = root, .in = in, .out = out, .count = count);
}

muster_status muster_alltoall(muster_comm *comm, const void *in, void *out, size_t count,
                              muster_dtype dtype, muster_error *error)
{
    return RUN(MUSTER_ALLTOALL, .dtype = dtype, .in = in, .out = out, .count = count);
}

muster_status muster_alltoallv(muster_comm *comm, const void *in, const size_t *in_counts,
                               void *out, const size_t *out_counts, muster_dtype dtype,
                               muster_error *error)
{
    return RUN(MUSTER_ALLTOALLV, .dtype = dtype, .in = in, .out = out, .in_counts = in_counts,
               .out_counts = out_counts);
}

muster_status muster_broadcast(muster_comm *comm, void *buffer, size_t count, muster_dtype dtype,
                               int32_t root, muster_error *error)
{
    return RUN(MUSTER_BROADCAST, .dtype = dtype, .root = root, .out = buffer, .count = count);
}

muster_status muster_barrier(muster_comm *comm, muster_error *error)
{
    return RUN(MUSTER_BARRIER);
}
