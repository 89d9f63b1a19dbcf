#include "client/multiplexer/stream_worker.h"

#include <sched.h>
#include <stdlib.h>

#include "client/comm/progress.h"
#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_links.h"
#include "client/multiplexer/shared_link.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    SEARCH_NS = 1000000,
    REPORT_NS = INTERRUPT_POLL_MS * 1000000
};

static enum traffic traffic_of(const struct stream_worker *self)
{
    return mesh_traffic_of_lane(self->comm->mesh, self->lane);
}

/* Gives the end of the link with that rank, which it makes if need be. For sending, users call this
 * under the mutex. For receiving, only the thread calls it. */
static struct shared_link *provide_link(struct stream_worker *self, int32_t rank)
{
    if (self->by_rank[rank] == NULL &&
        (self->by_rank[rank] = calloc(1, sizeof(struct shared_link))) != NULL)
        self->by_rank[rank]->peer = mesh_peer(self->comm->mesh, self->lane, (uint32_t)rank);
    return self->by_rank[rank];
}

static void watch_link(struct stream_worker *self, struct shared_link *link)
{
    if (link->in_worker.list != NULL)
        return;
    link->active_ns = clock_now_ns();
    list_append(&self->links, &link->in_worker, link);
}

static void take_changes(struct stream_worker *self)
{
    pthread_mutex_lock(&self->mutex);
    for (struct multiplexed_stream *stream; (stream = list_pop(&self->changed)) != NULL;) {
        if (stream->carrier == NULL) {
            stream->carrier = self->by_rank[stream->peer_rank];
            list_append(&stream->carrier->streams, &stream->in_link, stream);
            watch_link(self, stream->carrier);
        }
        if (stream->wants_closing)
            shared_link_close_stream(stream);
    }
    self->takings++;
    self->searched_ns = 0;
    pthread_cond_broadcast(&self->has_taken_changes);
    pthread_mutex_unlock(&self->mutex);
}

static struct link *find_link(struct stream_worker *self, struct peer *peer)
{
    return peer->rank == mesh_rank(peer->mesh) ? self->loopback : mesh_link(peer);
}

static void search_incoming_links(struct stream_worker *self)
{
    const struct mesh *mesh = self->comm->mesh;
    for (int32_t rank = 0; rank < mesh_size(mesh); rank++) {
        if (self->by_rank[rank] != NULL ||
            find_link(self, mesh_peer(mesh, LANE_INCOMING, (uint32_t)rank)) == NULL)
            continue;
        if (provide_link(self, rank) != NULL)
            watch_link(self, self->by_rank[rank]);
        else
            comm_report_own_failure(self->comm, "it ran out of memory");
    }
}

static void add_peer(struct waiting_call *call, const struct shared_link *link)
{
    const int64_t since_ms = link->active_ns / 1000000;
    if (call->peer_count == LIMIT_CALL_PEERS)
        return;
    TEXT_COPY(call->arguments.operation, link->peer->lane == LANE_OUTGOING ? "send" : "receive");
    call->started_ms = call->peer_count == 0 ? since_ms : MAX(call->started_ms, since_ms);
    call->lanes[call->peer_count] = link->peer->lane;
    call->peers[call->peer_count++] = link->peer->rank;
}

/* A link that ends is a failure only once a stream needs it. The scheduler then says whether the
 * peer was lost or had finished. */
static void report_end(const struct stream_worker *self, const struct shared_link *link)
{
    struct waiting_call call = {0};
    add_peer(&call, link);
    mesh_report_call(self->comm->mesh, traffic_of(self), &call, false);
    mesh_report_failure(self->comm->mesh, FAILURE_LINK_CLOSED, link->peer, &link->link->error);
}

static bool read_some(struct stream_worker *self, struct shared_link *link)
{
    struct multiplexed_stream *opened = NULL;
    muster_error error;
    const enum step step = shared_link_read(link, &opened, &error);
    if (step == STEP_MISMATCH)
        mesh_report_failure(self->comm->mesh, FAILURE_FOUND_HERE, NULL, &error);
    if (opened != NULL) {
        opened->worker = self;
        pthread_mutex_lock(&self->mutex);
        list_append(&self->arrivals, &opened->in_worker, opened);
        pthread_mutex_unlock(&self->mutex);
    }
    return step == STEP_PROGRESS;
}

/* Returns whether anything moved. */
static bool step_link(struct stream_worker *self, struct shared_link *link)
{
    const struct mesh *mesh = self->comm->mesh;
    if (mesh_has_failed(mesh))
        shared_link_fail(link, mesh_failure(mesh));
    if (mesh_has_failed(mesh) || mesh_has_failure_report(mesh))
        return false;
    if (link->has_ended && shared_link_is_awaited(link))
        report_end(self, link);
    if (link->link == NULL)
        link->link = find_link(self, link->peer);
    if (link->link == NULL || link->has_ended)
        return false;
    const bool has_written = shared_link_write(link);
    return (!link->has_ended && read_some(self, link)) || has_written;
}

/* Tells the control thread which peers have long kept us waiting. It then finds out if one of them
 * has left, or if the path to it is dead. Returns whether any stream waits for a peer. */
static bool report_waits(struct stream_worker *self, int64_t now_ns)
{
    struct mesh *mesh = self->comm->mesh;
    struct waiting_call call = {0};
    bool is_waiting = false;
    LIST_EACH (struct shared_link, link, &self->links, in_worker) {
        const bool is_awaited = shared_link_is_awaited(link);
        is_waiting |= is_awaited;
        if (!is_awaited)
            link->active_ns = 0;
        else if (link->active_ns == 0)
            link->active_ns = now_ns;
        else if (now_ns - link->active_ns >= REPORT_NS && link->peer->rank != mesh_rank(mesh))
            add_peer(&call, link);
    }
    if (mesh_has_failure_report(mesh))
        return is_waiting;
    if (call.peer_count == 0) {
        mesh_end_call(mesh, traffic_of(self));
    } else if (now_ns - self->reported_ns >= REPORT_NS) {
        mesh_report_call(mesh, traffic_of(self), &call, false);
        self->reported_ns = now_ns;
    }
    return is_waiting;
}

/* A user sets has_news and then reads is_asleep, and this does the opposite. So at least one of the
 * two sees the other. */
static void sleep_on_links(struct stream_worker *self, int timeout_ms)
{
    const struct mesh *mesh = self->comm->mesh;
    size_t count = 0;
    LIST_EACH (struct shared_link, link, &self->links, in_worker) {
        if (link->link != NULL && !link->has_ended && !mesh_has_failure_report(mesh))
            self->awaited[count++] =
                (struct awaited){link->link, (uint32_t)link->peer->rank,
                                 link->out.frame.type != 0 ? POLLIN | POLLOUT : POLLIN};
    }
    self->is_asleep = true;
    if (!self->has_news)
        progress_sleep(mesh_wakeup(mesh, traffic_of(self)), self->awaited, count, self->polled,
                       timeout_ms);
    self->is_asleep = false;
    self->searched_ns = 0;
}

static void *run_worker(void *context)
{
    struct stream_worker *self = context;
    int64_t checked_ns = 0;
    while (!self->is_ending) {
        if (self->has_news && atomic_exchange(&self->has_news, false))
            take_changes(self);
        const int64_t now_ns = clock_now_ns();
        if (self->lane == LANE_INCOMING && now_ns - self->searched_ns >= SEARCH_NS) {
            search_incoming_links(self);
            self->searched_ns = now_ns;
        }
        LIST_EACH (struct shared_link, link, &self->links, in_worker) {
            if (step_link(self, link))
                self->progress_ns = link->active_ns = now_ns;
        }
        if (self->progress_ns != now_ns && now_ns - self->progress_ns >= self->comm->yield_ns) {
            sleep_on_links(self, report_waits(self, now_ns) ? INTERRUPT_POLL_MS : INT32_MAX);
        } else if (now_ns - checked_ns >= REPORT_NS) {
            report_waits(self, now_ns);
            checked_ns = now_ns;
        } else if (self->progress_ns != now_ns) {
            sched_yield();
        }
    }
    mesh_end_call(self->comm->mesh, traffic_of(self));
    return NULL;
}

muster_status stream_worker_init(struct stream_worker *self, muster_comm *comm, enum lane lane,
                                 muster_error *error)
{
    const size_t size = (size_t)mesh_size(comm->mesh);
    self->comm = comm;
    self->lane = lane;
    pthread_mutex_init(&self->mutex, NULL);
    thread_condition_init(&self->has_taken_changes);
    self->by_rank = calloc(size, sizeof(struct shared_link *));
    self->awaited = calloc(size, sizeof *self->awaited);
    self->polled = calloc(size * LIMIT_STRIPES + 1, sizeof *self->polled);
    if (self->by_rank == NULL || self->awaited == NULL || self->polled == NULL)
        return error_no_memory(error);
    const muster_status status =
        thread_start(&self->thread, lane == LANE_OUTGOING ? "muster-send" : "muster-receive",
                     run_worker, self, error);
    self->has_thread = status == MUSTER_OK;
    return status;
}

void stream_worker_fini(struct stream_worker *self)
{
    if (self->comm == NULL)
        return;
    if (self->has_thread) {
        self->is_ending = true;
        stream_worker_notify(self);
        pthread_join(self->thread, NULL);
        take_changes(self);
    }
    for (int32_t rank = 0; self->by_rank != NULL && rank < mesh_size(self->comm->mesh); rank++) {
        if (self->by_rank[rank] != NULL)
            shared_link_free(self->by_rank[rank]);
    }
    link_free(self->loopback);
    free(self->polled);
    free(self->awaited);
    free(self->by_rank);
    pthread_cond_destroy(&self->has_taken_changes);
    pthread_mutex_destroy(&self->mutex);
}

void stream_worker_notify(struct stream_worker *self)
{
    self->has_news = true;
    if (self->is_asleep)
        descriptor_wakeup_signal(mesh_wakeup(self->comm->mesh, traffic_of(self)));
}

muster_status stream_worker_add(struct stream_worker *self, struct multiplexed_stream *stream,
                                muster_error *error)
{
    pthread_mutex_lock(&self->mutex);
    const bool has_link = provide_link(self, stream->peer_rank) != NULL;
    if (has_link)
        list_append(&self->changed, &stream->in_worker, stream);
    pthread_mutex_unlock(&self->mutex);
    stream_worker_notify(self);
    return has_link ? MUSTER_OK : error_no_memory(error);
}

struct multiplexed_stream *stream_worker_accept(struct stream_worker *self, uint64_t number)
{
    struct multiplexed_stream *found = NULL;
    pthread_mutex_lock(&self->mutex);
    LIST_EACH (struct multiplexed_stream, stream, &self->arrivals, in_worker) {
        if (stream->number == number) {
            found = stream;
            list_remove(&stream->in_worker);
            break;
        }
    }
    pthread_mutex_unlock(&self->mutex);
    return found;
}

void stream_worker_close(struct multiplexed_stream *stream)
{
    struct stream_worker *self = stream->worker;
    const bool lends_buffers = stream->ended < stream->started;
    pthread_mutex_lock(&self->mutex);
    stream->wants_closing = true;
    list_append(&self->changed, &stream->in_worker, stream);
    stream_worker_notify(self);
    for (const uint64_t before = self->takings; lends_buffers && self->takings == before;)
        pthread_cond_wait(&self->has_taken_changes, &self->mutex);
    pthread_mutex_unlock(&self->mutex);
}
