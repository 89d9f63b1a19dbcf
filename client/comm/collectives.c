/* The public collectives: check the arguments, choose an algorithm, and run it. */
#include <muster/collectives.h>

#include <inttypes.h>

#include "client/comm/comm.h"

struct request {
    enum operation operation;
    const uint8_t *input;
    uint8_t *output;
    size_t count;
    muster_dtype dtype;
    muster_op op;
    int32_t root;
};

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size)
{
    return (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

static muster_status check_buffers(const muster_comm *comm, struct request *request,
                                   size_t element_bytes, muster_error *error)
{
    const bool is_gather = request->operation == OPERATION_ALLGATHER;
    size_t in_bytes;
    size_t out_bytes;
    if (__builtin_mul_overflow(request->count, element_bytes, &in_bytes) ||
        __builtin_mul_overflow(in_bytes, is_gather ? comm->topology.size : 1, &out_bytes) ||
        out_bytes > PTRDIFF_MAX)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "count is %zu, which no buffer can hold",
                         request->count);
    if (in_bytes == 0)
        return MUSTER_OK;
    if (request->input == NULL || request->output == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "a buffer is NULL, but count is %zu",
                         request->count);

    const uint8_t *own_place =
        request->output + (is_gather ? (size_t)comm->mesh->rank * in_bytes : 0);
    if (request->input == request->output)
        request->input = own_place;
    if (request->input != own_place &&
        overlap(request->input, in_bytes, request->output, out_bytes))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "in and out overlap, without being in place");
    return MUSTER_OK;
}

static muster_status check(const muster_comm *comm, struct request *request,
                           struct collective *call, muster_error *error)
{
    if (request->operation == OPERATION_BARRIER)
        return MUSTER_OK;
    call->element_bytes = dtype_size(request->dtype);
    if (call->element_bytes == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "dtype is %d, which is no type",
                         request->dtype);
    if (request->root < 0 || request->root >= comm->mesh->size)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "root is %d, but the ranks are 0 to %d",
                         request->root, comm->mesh->size - 1);

    call->reduce = kernel_find(comm->node->kernels, request->dtype, request->op);
    if (request->operation == OPERATION_ALLREDUCE && call->reduce == NULL) {
        if (reduction_name(request->op)[0] == '\0')
            return error_set(error, MUSTER_INVALID_ARGUMENT, "op is %d, which is no reduction",
                             request->op);
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is for integers, not %s",
                         reduction_name(request->op), dtype_name(request->dtype));
    }
    return check_buffers(comm, request, call->element_bytes, error);
}

static muster_status start(muster_comm *comm, struct request *request, muster_error *error)
{
    struct collective call = {0};
    const muster_status status = check(comm, request, &call, error);
    if (status != MUSTER_OK) {
        /* It counts as a call, so that the next is not paired with one that the others did make. */
        history_add(&comm->history, (struct header){0});
        return status;
    }
    call.choice =
        selection_choose(&comm->topology, request->operation, request->count * call.element_bytes);
    call.shape = (struct shape){(uint32_t)comm->mesh->rank, comm->topology.size,
                                (uint32_t)request->root, request->count};
    call.input = request->input;
    call.output = request->output;
    call.header = history_add(&comm->history, (struct header){
                                                  .count = request->count,
                                                  .root = request->root,
                                                  .operation = (uint8_t)request->operation,
                                                  .dtype = (uint8_t)request->dtype,
                                                  .reduction = (uint8_t)request->op,
                                                  .method = (uint8_t)call.choice.method,
                                              });
    executor_start(&comm->executor, &call);
    return MUSTER_OK;
}

static muster_status run(muster_comm *comm, struct request request, muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s: the communicator is NULL",
                         operation_name(request.operation));

    const uint64_t sequence = comm->history.sequence + 1;
    muster_status status = node_check_fork(comm->node, error);
    if (status == MUSTER_OK && !comm->has_failed && comm->mesh->has_failed)
        comm_fail(comm);
    if (status == MUSTER_OK)
        status =
            comm->has_failed ? error_copy(error, &comm->failure) : start(comm, &request, error);
    if (status == MUSTER_OK && comm_drive(comm) != MUSTER_OK)
        status = error_copy(error, &comm->failure);
    if (status != MUSTER_OK)
        error_prepend(error, "%s #%" PRIu64 " in group \"%s\"", operation_name(request.operation),
                      sequence, comm->mesh->key);
    return status;
}

muster_status muster_allreduce(muster_comm *comm, const void *in, void *out, size_t count,
                               muster_dtype dtype, muster_op op, muster_error *error)
{
    return run(comm, (struct request){OPERATION_ALLREDUCE, in, out, count, dtype, op, 0}, error);
}

muster_status muster_allgather(muster_comm *comm, const void *in, void *out, size_t count,
                               muster_dtype dtype, muster_error *error)
{
    return run(comm, (struct request){OPERATION_ALLGATHER, in, out, count, dtype, 0, 0}, error);
}

muster_status muster_broadcast(muster_comm *comm, void *buffer, size_t count, muster_dtype dtype,
                               int32_t root, muster_error *error)
{
    return run(comm, (struct request){OPERATION_BROADCAST, buffer, buffer, count, dtype, 0, root},
               error);
}

muster_status muster_barrier(muster_comm *comm, muster_error *error)
{
    return run(comm, (struct request){.operation = OPERATION_BARRIER}, error);
}
