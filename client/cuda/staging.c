#include "client/cuda/staging.h"

#include <time.h>

#include "client/comm/collectives.h"
#include "client/comm/comm.h"
#include "client/cuda_loader/driver.h"
#include "client/mesh/mesh.h"
#include "common/base/clock.h"

enum {
    LAST_COPIES_MS = 2000
};

/* A chunk is the same range of elements from every block. */
struct chunk {
    size_t first;
    size_t count;
    size_t slot;
};

static unsigned make_streams(struct staging *staging)
{
    const struct driver *driver = &staging->device->driver;
    unsigned result = driver->make_stream(&staging->down, DRIVER_STREAM_NON_BLOCKING);
    if (result == 0)
        result = driver->make_stream(&staging->up, DRIVER_STREAM_NON_BLOCKING);
    for (struct staging_slot *slot = staging->slots; slot < staging->slots + STAGING_SLOTS;
         slot++) {
        if (result == 0)
            result = driver->make_event(&slot->downloaded, DRIVER_EVENT_NO_TIMING);
        if (result == 0)
            result = driver->make_event(&slot->uploaded, DRIVER_EVENT_NO_TIMING);
    }
    if (result == 0)
        result = driver->make_event(&staging->began, DRIVER_EVENT_NO_TIMING);
    return result == 0 ? driver->make_event(&staging->ended, DRIVER_EVENT_NO_TIMING) : result;
}

static muster_status check(const struct staging *staging, unsigned result, const char *what,
                           muster_error *error)
{
    muster_error cause;
    return driver_check(&staging->device->driver, result, what, &cause) == MUSTER_OK
               ? MUSTER_OK
               : device_report_failure(staging->device, &cause, error);
}

/* Makes sure that each pinned slot holds at least `least_bytes`. A slot is larger than chunk_bytes
 * only if chunk_bytes cannot hold one element for each rank. */
static muster_status make_room(struct staging *staging, size_t least_bytes, muster_error *error)
{
    const struct driver *driver = &staging->device->driver;
    const size_t alignment = _Alignof(max_align_t);
    const size_t bytes =
        (MAX(least_bytes, staging->chunk_bytes) + alignment - 1) / alignment * alignment;
    if (bytes <= staging->slot_bytes)
        return MUSTER_OK;
    muster_status status = staging->ended != NULL
                               ? staging_wait(staging, error)
                               : check(staging, make_streams(staging), "make streams", error);
    if (status != MUSTER_OK)
        return status;
    if (staging->memory != NULL)
        driver->unpin(staging->memory);
    void *memory = NULL;
    status = check(staging, driver->pin(&memory, STAGING_SLOTS * bytes, 0), "pin memory", error);
    staging->memory = memory;
    staging->slot_bytes = status == MUSTER_OK ? bytes : 0;
    return status;
}

/* Returns the address of one block of a chunk in its slot, where the chunk's blocks lie one after
 * another. A buffer with a single block uses the position of this rank's block. */
static uint8_t *place_of(const struct staging *staging, const struct device_call *call,
                         struct chunk chunk, size_t blocks, size_t block)
{
    if (blocks < MAX(call->in_blocks, call->out_blocks))
        block = (size_t)mesh_rank(staging->device->comm->mesh);
    return staging->memory + chunk.slot * staging->slot_bytes +
           block * chunk.count * call->element_bytes;
}

static cuda_address address_of(const struct device_call *call, const void *buffer,
                               struct chunk chunk, size_t block)
{
    return driver_address(buffer) +
           (block * call->collective.count + chunk.first) * call->element_bytes;
}

/* Starts copying a chunk from the GPU to its slot. The event is recorded even if there is nothing
 * to copy, because it also says that the slot is free. */
static unsigned download(const struct staging *staging, const struct device_call *call,
                         struct chunk chunk)
{
    const struct driver *driver = &staging->device->driver;
    const struct staging_slot *slot = &staging->slots[chunk.slot];
    unsigned result = driver->follow_event(staging->down, slot->uploaded, 0);
    for (size_t i = 0; result == 0 && chunk.count > 0 && i < call->in_blocks; i++)
        result = driver->download(place_of(staging, call, chunk, call->in_blocks, i),
                                  address_of(call, call->collective.in, chunk, i),
                                  chunk.count * call->element_bytes, staging->down);
    return result == 0 ? driver->record_event(slot->downloaded, staging->down) : result;
}

static unsigned upload(const struct staging *staging, const struct device_call *call,
                       struct chunk chunk)
{
    const struct driver *driver = &staging->device->driver;
    unsigned result = 0;
    for (size_t i = 0; result == 0 && chunk.count > 0 && i < call->out_blocks; i++)
        result = driver->upload(address_of(call, call->collective.out, chunk, i),
                                place_of(staging, call, chunk, call->out_blocks, i),
                                chunk.count * call->element_bytes, staging->up);
    return result == 0 ? driver->record_event(staging->slots[chunk.slot].uploaded, staging->up)
                       : result;
}

static struct chunk take_chunk(struct staging *staging, const struct device_call *call,
                               size_t first, size_t most)
{
    return (struct chunk){first, MIN(call->collective.count - first, most),
                          staging->next_slot++ % STAGING_SLOTS};
}

/* Downloads, runs and uploads each chunk. Uploads need not be ordered after the caller's stream:
 * the downloads are, and the host sees each download end before it starts the upload. */
static muster_status run_pipeline(struct staging *staging, const struct device_call *call,
                                  size_t most, bool *is_named, muster_error *error)
{
    const struct device *device = staging->device;
    const struct driver *driver = &device->driver;
    struct chunk chunk = take_chunk(staging, call, 0, most);
    unsigned result = driver->record_event(staging->began, call->stream);
    if (result == 0)
        result = driver->follow_event(staging->down, staging->began, 0);
    if (result == 0)
        result = download(staging, call, chunk);
    for (bool is_last = false; result == 0 && !is_last;) {
        const size_t end = chunk.first + chunk.count;
        is_last = end == call->collective.count;
        const struct chunk next = is_last ? chunk : take_chunk(staging, call, end, most);
        if (!is_last && (result = download(staging, call, next)) != 0)
            break;
        muster_status status =
            device_await_event(device, staging->slots[chunk.slot].downloaded, error);
        if (status != MUSTER_OK)
            return status;
        muster_collective piece = call->collective;
        piece.in = piece.out = staging->memory + chunk.slot * staging->slot_bytes;
        piece.count = chunk.count;
        status = comm_run_piece(device->comm, &piece, call->collective.count, error);
        *is_named = status != MUSTER_OK;
        if (status != MUSTER_OK)
            return status;
        result = upload(staging, call, chunk);
        chunk = next;
    }
    return check(staging, result, "copy a chunk", error);
}

/* Makes the caller's stream wait for all copies. This is done after a failure too, so that no copy
 * outlives the buffers. */
static unsigned join_streams(struct staging *staging, cuda_stream stream)
{
    const struct driver *driver = &staging->device->driver;
    unsigned result = driver->record_event(staging->began, staging->down);
    if (result == 0)
        result = driver->follow_event(staging->up, staging->began, 0);
    if (result == 0)
        result = driver->record_event(staging->ended, staging->up);
    return result == 0 ? driver->follow_event(stream, staging->ended, 0) : result;
}

muster_status staging_run(struct staging *staging, const struct device_call *call,
                          muster_error *error)
{
    muster_comm *comm = staging->device->comm;
    const size_t unit_bytes = MAX(call->in_blocks, call->out_blocks) * call->element_bytes;
    bool is_named = false;
    muster_status status = device_check_comm(staging->device, error);
    if (status == MUSTER_OK)
        status = make_room(staging, unit_bytes, error);
    if (status == MUSTER_OK) {
        status = run_pipeline(staging, call, MAX(staging->chunk_bytes / unit_bytes, 1), &is_named,
                              error);
        const unsigned result = join_streams(staging, call->stream);
        if (status == MUSTER_OK)
            status = check(staging, result, "order the stream", error);
    }
    return status == MUSTER_OK || is_named ? status
                                           : comm_name_call(comm, call->collective.operation,
                                                            comm_number_call(comm), status, error);
}

muster_status staging_wait(const struct staging *staging, muster_error *error)
{
    return staging->ended != NULL ? device_await_event(staging->device, staging->ended, error)
                                  : MUSTER_OK;
}

/* Waits for the last copies, and returns false if they have not ended in LAST_COPIES_MS. Copies
 * that a stuck stream holds up may still happen, and unpinning the memory would block on them. */
static bool await_last_copies(const struct staging *staging)
{
    const int64_t end_ms = clock_now_ms() + LAST_COPIES_MS;
    bool is_busy;
    while ((is_busy = staging->device->driver.query_event(staging->ended) == DRIVER_NOT_READY) &&
           clock_now_ms() < end_ms)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return !is_busy;
}

void staging_fini(struct staging *staging)
{
    const struct driver *driver = &staging->device->driver;
    if (staging->memory != NULL && await_last_copies(staging))
        driver->unpin(staging->memory);
    for (size_t i = 0; i < STAGING_SLOTS + 1; i++) {
        const struct staging_slot events =
            i < STAGING_SLOTS ? staging->slots[i]
                              : (struct staging_slot){staging->began, staging->ended};
        if (events.downloaded != NULL)
            driver->destroy_event(events.downloaded);
        if (events.uploaded != NULL)
            driver->destroy_event(events.uploaded);
    }
    if (staging->down != NULL)
        driver->destroy_stream(staging->down);
    if (staging->up != NULL)
        driver->destroy_stream(staging->up);
}
