/* The public collectives on GPU memory, and the choice between NCCL and staging for each. */
#include <inttypes.h>
#include <string.h>

#include "client/algorithms/selection.h"
#include "client/comm/comm.h"
#include "client/comm/instance.h"
#include "client/cuda/cuda_comm.h"
#include "client/cuda/device.h"
#include "client/cuda/nccl_watchdog.h"
#include "client/cuda/staging.h"
#include "client/cuda_loader/driver.h"
#include "client/cuda_loader/nccl.h"
#include "client/mesh/mesh.h"
#include "client/node/node.h"
#include "common/base/sized_struct.h"
#include "common/tensor/elements.h"

/* The choice depends only on arguments that all ranks must pass alike. NCCL is avoided for a
 * reproducible reduction, since its order is not fixed, and for an average of integers, which it
 * rounds in another way. */
static bool goes_by_nccl(const muster_cuda *cuda, const muster_collective *collective)
{
    if (collective->operation == MUSTER_ALLGATHER || collective->operation == MUSTER_BROADCAST)
        return cuda->uses_nccl;
    return cuda->uses_nccl && !cuda->device.comm->topology.is_reproducible &&
           nccl_type(collective->dtype) != NCCL_LACKS &&
           nccl_reduction(collective->op) != NCCL_LACKS &&
           (collective->op != MUSTER_AVG || dtype_is_floating(collective->dtype));
}

static muster_status check_for_nccl(const struct device_call *call, muster_error *error)
{
    if (driver_address(call->stream) == DRIVER_STREAM_PER_THREAD)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "NCCL launches from a thread of its own, so it cannot take "
                         "cudaStreamPerThread; create a stream");
    const muster_collective *collective = &call->collective;
    const bool reduces =
        collective->operation == MUSTER_ALLREDUCE || collective->operation == MUSTER_REDUCE_SCATTER;
    if (!reduces ||
        ((uintptr_t)collective->in | (uintptr_t)collective->out) % call->element_bytes == 0)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "NCCL needs buffers that are aligned to their elements' %zu bytes",
                     call->element_bytes);
}

/* Refuses a call. Under NCCL that fails the communicator: Muster's links would notice that one rank
 * had skipped a call, but NCCL would pair the next call with it. */
static muster_status refuse(muster_cuda *cuda, muster_operation operation, muster_error *cause,
                            muster_error *error)
{
    muster_comm *comm = cuda->device.comm;
    comm_name_call(comm, operation, comm_number_call(comm), cause->status, cause);
    return cuda->uses_nccl ? device_report_failure(&cuda->device, cause, error)
                           : error_copy(error, cause);
}

static muster_status dispatch(muster_cuda *cuda, const muster_collective *collective, void *stream,
                              muster_error *error)
{
    const bool is_nccl = goes_by_nccl(cuda, collective);
    struct device_call call;
    muster_error cause;
    if (device_prepare(&cuda->device, collective, stream, &call, &cause) != MUSTER_OK ||
        (is_nccl && check_for_nccl(&call, &cause) != MUSTER_OK))
        return refuse(cuda, collective->operation, &cause, error);
    if (!is_nccl)
        return staging_run(&cuda->staging, &call, error);
    const uint64_t number = ++cuda->watchdog.call_count;
    const muster_status status = nccl_watchdog_run(&cuda->watchdog, &call, error);
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "NCCL %s #%" PRIu64 " in group \"%s\"",
                                            operation_name(collective->operation), number,
                                            mesh_key(cuda->device.comm->mesh));
}

static muster_status enter(muster_cuda *cuda, muster_error *error)
{
    if (cuda == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the CUDA communicator is NULL");
    muster_error cause;
    const muster_status status = node_check_fork(cuda->device.comm->node, error);
    return status != MUSTER_OK || driver_enter(&cuda->device.driver, &cause) == MUSTER_OK
               ? status
               : device_report_failure(&cuda->device, &cause, error);
}

muster_status muster_cuda_run(muster_cuda *cuda, const muster_collective *stated, void *stream,
                              muster_error *error)
{
    muster_status status = enter(cuda, error);
    if (status != MUSTER_OK || cuda == NULL)
        return status;
    muster_collective collective;
    muster_error cause;
    status = options_copy(&collective, sizeof collective, stated, "muster_collective", &cause) ==
                     MUSTER_OK
                 ? dispatch(cuda, &collective, stream, error)
                 : refuse(cuda, 0, &cause, error);
    driver_leave(&cuda->device.driver);
    return status;
}

#define RUN(...)                                                                                   \
    muster_cuda_run(                                                                               \
        cuda, &(muster_collective){.size = sizeof(muster_collective), .operation = __VA_ARGS__},   \
        stream, error)

muster_status muster_cuda_allreduce(muster_cuda *cuda, const void *in, void *out, size_t count,
                                    muster_dtype dtype, muster_op op, void *stream,
                                    muster_error *error)
{
    return RUN(MUSTER_ALLREDUCE, .dtype = dtype, .op = op, .in = in, .out = out, .count = count);
}

muster_status muster_cuda_reduce_scatter(muster_cuda *cuda, const void *in, void *out, size_t count,
                                         muster_dtype dtype, muster_op op, void *stream,
                                         muster_error *error)
{
    return RUN(MUSTER_REDUCE_SCATTER, .dtype = dtype, .op = op, .in = in, .out = out,
               .count = count);
}

muster_status muster_cuda_allgather(muster_cuda *cuda, const void *in, void *out, size_t count,
                                    muster_dtype dtype, void *stream, muster_error *error)
{
    return RUN(MUSTER_ALLGATHER, .dtype = dtype, .in = in, .out = out, .count = count);
}

muster_status muster_cuda_broadcast(muster_cuda *cuda, void *buffer, size_t count,
                                    muster_dtype dtype, int32_t root, void *stream,
                                    muster_error *error)
{
    return RUN(MUSTER_BROADCAST, .dtype = dtype, .root = root, .out = buffer, .count = count);
}

muster_status muster_cuda_wait(muster_cuda *cuda, muster_error *error)
{
    muster_status status = enter(cuda, error);
    if (status != MUSTER_OK || cuda == NULL)
        return status;
    status = staging_wait(&cuda->staging, error);
    if (status == MUSTER_OK)
        status = cuda->uses_nccl ? nccl_watchdog_wait(&cuda->watchdog, error)
                                 : device_check_comm(&cuda->device, error);
    driver_leave(&cuda->device.driver);
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "wait for the GPU in group \"%s\"",
                                            mesh_key(cuda->device.comm->mesh));
}

muster_status muster_cuda_instance_resolve(muster_cuda *cuda, const char *key,
                                           const muster_instance_options *stated,
                                           muster_instance **out, muster_error *error)
{
    muster_instance_options options;
    if (cuda == NULL || options_copy(&options, sizeof options, stated, "", NULL) != MUSTER_OK ||
        stated == NULL)
        return muster_instance_resolve(cuda != NULL ? cuda->device.comm : NULL, key, stated, out,
                                       error);
    const muster_collective collective = {
        .operation = options.operation, .dtype = options.dtype, .op = options.op};
    if (device_check_operation(options.operation, error) != MUSTER_OK) {
        if (out != NULL)
            *out = NULL;
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "resolve an instance");
    }
    return instance_new(cuda->device.comm, key, stated,
                        implementation_name(goes_by_nccl(cuda, &collective)), out, error);
}

muster_status muster_cuda_instance_run(muster_cuda *cuda, const muster_instance *instance,
                                       const void *in, void *out, void *stream, muster_error *error)
{
    if (cuda == NULL || instance == NULL || instance->comm != cuda->device.comm ||
        strcmp(muster_instance_implementation(instance),
               implementation_name(goes_by_nccl(cuda, &instance->collective))) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the instance was not resolved for this CUDA communicator");
    const muster_collective collective = instance_with_buffers(instance, in, out);
    return muster_cuda_run(cuda, &collective, stream, error);
}
