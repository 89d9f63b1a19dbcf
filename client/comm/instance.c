#include "client/comm/instance.h"

#include <stdlib.h>

#include "client/algorithms/selection.h"
#include "client/comm/call.h"
#include "client/comm/collectives.h"
#include "client/comm/comm.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_failure.h"
#include "client/node/node.h"
#include "client/node/scheduler_call.h"
#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/rpc/message.h"

/* Fills in everything but the instance's source. */
static muster_status describe(muster_instance *instance, const muster_instance_options *options,
                              muster_error *error)
{
    if (options->dimensions > LIMIT_DIMENSIONS ||
        (options->dimensions > 0 && options->shape == NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.shape must hold options.dimensions items, at most %d",
                         LIMIT_DIMENSIONS);
    instance->collective = (muster_collective){.size = sizeof(muster_collective),
                                               .operation = options->operation,
                                               .dtype = options->dtype,
                                               .op = options->op,
                                               .count = 1};
    for (size_t i = 0; i < options->dimensions; i++) {
        if (__builtin_mul_overflow(instance->collective.count, options->shape[i],
                                   &instance->collective.count))
            return error_set(error, MUSTER_INVALID_ARGUMENT, "no buffer can hold that shape");
    }
    return call_describe(instance->comm, &instance->collective, &instance->header, error);
}

static muster_status agree(muster_instance *instance, const char *key,
                           const muster_instance_options *options, muster_error *error)
{
    const struct mesh *mesh = instance->comm->mesh;
    struct arguments arguments = header_arguments(&instance->header);
    Muster__V1__CompleteInstanceRequest request = MUSTER__V1__COMPLETE_INSTANCE_REQUEST__INIT;
    request.lease = mesh_node(mesh)->lease;
    request.communicator_id = mesh_communicator_id(mesh);
    request.device = mesh_device(mesh);
    request.key = (char *)key;
    request.operation = arguments.operation;
    request.dtype = arguments.dtype;
    request.reduction = arguments.reduction;
    request.implementation = instance->device_implementation != NULL
                                 ? (char *)instance->device_implementation
                                 : arguments.algorithm;
    request.shape = (uint64_t *)options->shape;
    request.n_shape = options->dimensions;
    request.is_source = options->is_source != 0;
    request.timeout_ms = settings_number(&mesh_node(mesh)->settings, SETTING_JOIN_TIMEOUT);

    struct arena arena = MESSAGE_ARENA_INIT;
    const void *response;
    const muster_status status =
        node_call(mesh_node(mesh), &method_complete_instance, &request.base,
                  clock_now_ms() + request.timeout_ms + LIMIT_VERDICT_MS, &arena, &response, error);
    if (status == MUSTER_OK)
        instance->source = ((const Muster__V1__CompleteInstanceResponse *)response)->source_rank;
    arena_fini(&arena);
    return status;
}

static muster_status agree_alone(muster_instance *instance, const muster_instance_options *options,
                                 muster_error *error)
{
    if (call_has_root(options->operation) != (options->is_source != 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         options->is_source ? "%s has no source" : "there is no source for the %s",
                         operation_name(options->operation));
    instance->source = options->is_source ? 0 : -1;
    return MUSTER_OK;
}

static muster_status resolve(muster_instance *instance, const char *key,
                             const muster_instance_options *stated, muster_error *error)
{
    struct mesh *mesh = instance->comm->mesh;
    muster_instance_options options;
    muster_status status = node_check_fork(mesh_node(mesh), error);
    if (status == MUSTER_OK)
        status = text_check_name("the key", key, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = options_copy(&options, sizeof options, stated, "muster_instance_options", error);
    if (status == MUSTER_OK)
        status = describe(instance, &options, error);
    if (status != MUSTER_OK)
        return status;

    mesh_await_reported_failure(mesh);
    if (!mesh_has_failed(mesh))
        status = mesh_node(mesh)->control != NULL ? agree(instance, key, &options, error)
                                                  : agree_alone(instance, &options, error);
    else
        status = error_copy(error, mesh_failure(mesh));
    if (status != MUSTER_OK && mesh_has_failed(mesh))
        mesh_note_failure_shown(mesh);
    instance->collective.root = MAX(instance->source, 0);
    return status;
}

muster_status instance_new(muster_comm *comm, const char *key,
                           const muster_instance_options *options,
                           const char *device_implementation, muster_instance **out,
                           muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || key == NULL || options == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "resolve an instance: an argument is NULL");
    muster_instance *instance = calloc(1, sizeof *instance);
    if (instance == NULL)
        return error_no_memory(error);
    instance->comm = comm;
    instance->device_implementation = device_implementation;
    const muster_status status = resolve(instance, key, options, error);
    if (status != MUSTER_OK) {
        free(instance);
        return error_wrap(error, status, "resolve instance \"%.128s\" in group \"%s\"", key,
                          mesh_key(comm->mesh));
    }
    *out = instance;
    return MUSTER_OK;
}

muster_status muster_instance_resolve(muster_comm *comm, const char *key,
                                      const muster_instance_options *options, muster_instance **out,
                                      muster_error *error)
{
    return instance_new(comm, key, options, NULL, out, error);
}

int32_t muster_instance_source(const muster_instance *instance)
{
    return instance != NULL ? instance->source : -1;
}

const char *muster_instance_implementation(const muster_instance *instance)
{
    if (instance != NULL && instance->device_implementation != NULL)
        return instance->device_implementation;
    const char *name =
        instance != NULL ? method_name(instance->header.method % HEADER_REPRODUCIBLE) : "";
    return instance != NULL && name[0] == '\0' ? "default" : name;
}

muster_collective instance_with_buffers(const muster_instance *instance, const void *in, void *out)
{
    muster_collective collective = instance->collective;
    collective.in = in;
    collective.out = out;
    return collective;
}

static muster_status check_instance(const muster_instance *instance, muster_error *error)
{
    if (instance != NULL && instance->device_implementation == NULL)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "the instance is %s",
                     instance == NULL ? "NULL" : "for GPU memory; use muster_cuda_instance_run");
}

muster_status muster_instance_run(const muster_instance *instance, const void *in, void *out,
                                  muster_error *error)
{
    if (check_instance(instance, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    const muster_collective collective = instance_with_buffers(instance, in, out);
    return comm_run(instance->comm, &collective, error);
}

muster_status muster_instance_start(const muster_instance *instance, const void *in, void *out,
                                    muster_request **request, muster_error *error)
{
    if (request != NULL)
        *request = NULL;
    if (check_instance(instance, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    const muster_collective collective = instance_with_buffers(instance, in, out);
    return muster_start(instance->comm, &collective, request, error);
}

void muster_instance_free(muster_instance *instance)
{
    free(instance);
}
