#include "client/cuda/device.h"

#include <sched.h>
#include <time.h>

#include "client/comm/call.h"
#include "client/executor/prepared_call.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_failure.h"
#include "client/node/node.h"
#include "common/base/clock.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"

enum {
    YIELD_NS = 2000000,
    LONGEST_NAP_NS = 1000000
};

static muster_status check_buffer(const struct driver *driver, const char *name,
                                  const void *pointer, size_t bytes, muster_error *error)
{
    unsigned type = 0;
    unsigned is_managed = 0;
    int ordinal = 0;
    cuda_address start = 0;
    size_t size = 0;
    unsigned keys[] = {DRIVER_POINTER_MEMORY_TYPE, DRIVER_POINTER_IS_MANAGED, DRIVER_POINTER_DEVICE,
                       DRIVER_POINTER_RANGE_START, DRIVER_POINTER_RANGE_SIZE};
    void *values[] = {&type, &is_managed, &ordinal, &start, &size};
    const cuda_address address = driver_address(pointer);
    if (bytes == 0)
        return MUSTER_OK;
    const muster_status status =
        driver_check(driver, driver->describe_pointer(COUNT_OF(keys), keys, values, address),
                     "look at a buffer", error);
    if (status != MUSTER_OK)
        return status;
    if (type != DRIVER_MEMORY_DEVICE && is_managed == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %p, which is not GPU memory; allocate it with cudaMalloc, or use "
                         "the collectives of <muster/collectives.h>",
                         name, pointer);
    if (ordinal != driver->ordinal && is_managed == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is on GPU %d, but this communicator is for GPU %d; copy it there",
                         name, ordinal, driver->ordinal);
    if (size != 0 && bytes > start + size - address)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s must hold %zu bytes, but its allocation ends after %llu", name, bytes,
                         start + size - address);
    return MUSTER_OK;
}

static muster_status check_stream(const struct driver *driver, cuda_stream stream,
                                  muster_error *error)
{
    unsigned capture = 0;
    const muster_status status =
        driver_check(driver, driver->is_capturing(stream, &capture), "look at the stream", error);
    return status != MUSTER_OK || capture == 0
               ? status
               : error_set(error, MUSTER_INVALID_ARGUMENT,
                           "the stream is capturing a graph, in which a collective could not be "
                           "watched; call it outside the capture");
}

muster_status device_check_operation(muster_operation operation, muster_error *error)
{
    if (operation == MUSTER_ALLREDUCE || operation == MUSTER_REDUCE_SCATTER ||
        operation == MUSTER_ALLGATHER || operation == MUSTER_BROADCAST)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "GPU memory has only allreduce, reduce_scatter, allgather and broadcast");
}

muster_status device_prepare(const struct device *device, const muster_collective *stated,
                             void *stream, struct device_call *out, muster_error *error)
{
    muster_comm *comm = device->comm;
    const muster_operation operation = stated->operation;
    if (device_check_operation(operation, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    struct call call;
    muster_status status = call_prepare(comm, stated, &comm->offsets, &call, error);
    if (status != MUSTER_OK)
        return status;
    const size_t ranks = comm->topology.size;
    *out = (struct device_call){.collective = *stated,
                                .element_bytes = call.collective.element_bytes,
                                .in_blocks = operation == MUSTER_REDUCE_SCATTER ? ranks : 1,
                                .out_blocks = operation == MUSTER_ALLGATHER ? ranks : 1,
                                .stream = stream};
    out->collective.in = call.collective.input;
    out->collective.out = call.collective.output;
    if (operation == MUSTER_BROADCAST) {
        out->in_blocks = stated->root == mesh_rank(comm->mesh);
        out->out_blocks = 1 - out->in_blocks;
    }
    const size_t block_bytes = stated->count * out->element_bytes;
    const struct driver *driver = &device->driver;
    status = check_buffer(driver, operation == MUSTER_BROADCAST ? "the buffer" : "in",
                          out->collective.in, out->in_blocks * block_bytes, error);
    if (status == MUSTER_OK)
        status = check_buffer(driver, operation == MUSTER_BROADCAST ? "the buffer" : "out",
                              out->collective.out, out->out_blocks * block_bytes, error);
    return status == MUSTER_OK ? check_stream(driver, stream, error) : status;
}

muster_status device_check_comm(const struct device *device, muster_error *error)
{
    struct mesh *mesh = device->comm->mesh;
    mesh_await_reported_failure(mesh);
    if (!mesh_has_failed(mesh))
        return MUSTER_OK;
    mesh_note_failure_shown(mesh);
    return error_copy(error, mesh_failure(mesh));
}

muster_status device_report_failure(const struct device *device, const muster_error *cause,
                                    muster_error *error)
{
    struct mesh *mesh = device->comm->mesh;
    muster_error own = *cause;
    own.rank = mesh_rank(mesh);
    mesh_await_reported_failure(mesh);
    if (mesh_has_failed(mesh))
        return device_check_comm(device, error);
    comm_report_own_failure(device->comm, own.message);
    device_check_comm(device, NULL);
    return error_copy(error, &own);
}

muster_status device_await(const struct device *device, const struct device_wait *wait,
                           muster_error *error)
{
    struct stopwatch watch = stopwatch_start(clock_now_ns());
    int64_t poll_ms = watch.read_ns / 1000000 + INTERRUPT_POLL_MS;
    for (;;) {
        bool is_over = false;
        muster_error cause;
        muster_status status = wait->probe(wait->context, &is_over, &cause);
        const int64_t waited_ns =
            stopwatch_read_ns(&watch, clock_now_ns(), device->comm->node->shared.is_job_suspended);
        const int64_t waited_ms = waited_ns / 1000000;
        if (status == MUSTER_OK && is_over)
            return MUSTER_OK;
        if (device_check_comm(device, error) != MUSTER_OK)
            return mesh_failure(device->comm->mesh)->status;
        if (status == MUSTER_OK && watch.read_ns / 1000000 >= poll_ms) {
            poll_ms = watch.read_ns / 1000000 + INTERRUPT_POLL_MS;
            status = node_check_interrupt(device->comm->node, &cause);
        }
        if (status == MUSTER_OK && waited_ms >= wait->timeout_ms)
            status = error_blame(&cause, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                                 "%s did not end in %s", wait->what,
                                 text_duration(wait->timeout_ms).text);
        if (status != MUSTER_OK)
            return device_report_failure(device, &cause, error);
        /* Each sleep is at most a hundredth of the time so far, so it adds little to the wait. */
        if (waited_ns < YIELD_NS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = MIN(waited_ns / 100, LONGEST_NAP_NS)}, NULL);
    }
}

muster_status device_query_event(const struct device *device, cuda_event event, bool *is_over,
                                 muster_error *error)
{
    const unsigned result = device->driver.query_event(event);
    *is_over = result == 0;
    return result == DRIVER_NOT_READY
               ? MUSTER_OK
               : driver_check(&device->driver, result, "wait for the stream", error);
}

struct event_wait {
    const struct device *device;
    cuda_event event;
};

static muster_status probe_event(void *context, bool *is_over, muster_error *error)
{
    const struct event_wait *wait = context;
    return device_query_event(wait->device, wait->event, is_over, error);
}

muster_status device_await_event(const struct device *device, cuda_event event, muster_error *error)
{
    const struct device_wait wait = {.probe = probe_event,
                                     .context = &(struct event_wait){device, event},
                                     .timeout_ms = device->comm->op_timeout_ms,
                                     .what = "earlier work on the stream"};
    return device_await(device, &wait, error);
}
