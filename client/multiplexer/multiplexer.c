#include "client/multiplexer/multiplexer.h"

#include <stdlib.h>

#include "client/link/memory_link.h"
#include "client/multiplexer/shared_link.h"
#include "client/multiplexer/stream_worker.h"
#include "common/base/descriptor.h"

struct multiplexer {
    muster_comm *comm;
    struct stream_worker sender;
    struct stream_worker receiver;
};

muster_status multiplexer_new(muster_comm *comm, struct multiplexer **out, muster_error *error)
{
    struct multiplexer *self = calloc(1, sizeof *self);
    if (self == NULL) {
        muster_comm_free(comm);
        return error_no_memory(error);
    }
    self->comm = comm;
    mesh_give_sends_a_thread(comm->mesh);
    muster_status status = stream_worker_init(&self->sender, comm, LANE_OUTGOING, error);
    if (status == MUSTER_OK)
        status = stream_worker_init(&self->receiver, comm, LANE_INCOMING, error);
    if (status == MUSTER_OK)
        *out = self;
    else
        multiplexer_free(self);
    return status;
}

void multiplexer_free(struct multiplexer *multiplexer)
{
    if (multiplexer == NULL)
        return;
    stream_worker_fini(&multiplexer->sender);
    stream_worker_fini(&multiplexer->receiver);
    muster_comm_free(multiplexer->comm);
    free(multiplexer);
}

static bool make_loopback(struct multiplexer *self)
{
    int sockets[2];
    const bool has_sockets = descriptor_socket_pair(sockets);
    const int segment = has_sockets ? memory_segment_new() : -1;
    struct link *ends[2] = {NULL, NULL};
    for (unsigned side = 0; has_sockets && side < 2; side++) {
        ends[side] = segment >= 0 ? memory_link_new(segment, sockets[side], side) : NULL;
        if (ends[side] == NULL)
            descriptor_close(sockets[side]);
    }
    descriptor_close(segment);
    if (ends[0] == NULL || ends[1] == NULL) {
        link_free(ends[0]);
        link_free(ends[1]);
        return false;
    }
    self->sender.loopback = ends[0];
    self->receiver.loopback = ends[1];
    return true;
}

static muster_status provide_loopback(struct multiplexer *self, muster_error *error)
{
    pthread_mutex_lock(&self->sender.mutex);
    const bool has_loopback = self->sender.loopback != NULL || make_loopback(self);
    pthread_mutex_unlock(&self->sender.mutex);
    if (!has_loopback)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "there is no memory or no descriptor for a link within this process");
    stream_worker_notify(&self->receiver);
    return MUSTER_OK;
}

muster_status multiplexer_open(struct multiplexer *multiplexer, int32_t rank, uint64_t number,
                               struct multiplexed_stream **out, muster_error *error)
{
    struct mesh *mesh = multiplexer->comm->mesh;
    if (mesh_has_failed(mesh))
        return error_copy(error, mesh_failure(mesh));
    if (rank == mesh_rank(mesh) && provide_loopback(multiplexer, error) != MUSTER_OK)
        return MUSTER_RESOURCE_EXHAUSTED;
    struct multiplexed_stream *stream = multiplexed_stream_new(&multiplexer->sender, rank, number);
    const muster_status status = stream != NULL
                                     ? stream_worker_add(&multiplexer->sender, stream, error)
                                     : error_no_memory(error);
    if (status == MUSTER_OK)
        *out = stream;
    else
        free(stream);
    return status;
}

muster_status multiplexer_accept(struct multiplexer *multiplexer, uint64_t number,
                                 struct multiplexed_stream **out, muster_error *error)
{
    const struct mesh *mesh = multiplexer->comm->mesh;
    *out = stream_worker_accept(&multiplexer->receiver, number);
    return *out == NULL && mesh_has_failed(mesh) ? error_copy(error, mesh_failure(mesh))
                                                 : MUSTER_OK;
}

struct stream_request *multiplexer_start(struct multiplexed_stream *stream, void *data, size_t size)
{
    const uint64_t index = stream->started;
    struct stream_request *request = &stream->requests[index % LIMIT_STREAM_REQUESTS];
    if (request->is_in_use)
        return NULL;
    *request = (struct stream_request){stream, index, data, size, .is_in_use = true};
    stream->started = index + 1;
    stream_worker_notify(stream->worker);
    return request;
}

muster_status multiplexer_test(struct stream_request *request, bool *has_ended, size_t *size,
                               muster_error *error)
{
    const struct multiplexed_stream *stream = request->stream;
    /* The flag is read first, so that a request that ended before the failure still succeeds. */
    const bool has_failed = stream->has_failed;
    *has_ended = request->index < stream->ended;
    if (*has_ended) {
        *size = request->size;
        request->is_in_use = false;
    }
    return has_failed && !*has_ended ? error_copy(error, &stream->failure) : MUSTER_OK;
}

void multiplexer_close(struct multiplexed_stream *stream)
{
    stream_worker_close(stream);
}
