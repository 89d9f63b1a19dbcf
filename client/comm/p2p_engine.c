#include "client/comm/p2p_engine.h"

#include <sched.h>
#include <stdlib.h>

#include "client/comm/comm.h"
#include "client/comm/progress.h"
#include "client/executor/executor.h"
#include "client/link/link.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_links.h"
#include "client/p2p/p2p_match.h"
#include "client/p2p/p2p_message.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    CHECK_NS = 1000000,
    REPORT_NS = INTERRUPT_POLL_MS * 1000000
};

struct p2p_engine {
    muster_comm *comm;
    pthread_t thread;
    /* Requests that the thread has not taken yet, under the request pool's mutex. */
    struct list submitted;
    atomic_bool has_submitted;
    atomic_bool is_closing;

    /* Only the engine's thread touches the remaining fields. */
    struct p2p_match *matches; /* Indexed by rank. */
    /* The matches that have sends or receives under way. */
    struct list active;
    struct p2p_match_shared shared;
    size_t awaited_count;
    struct awaited *awaited; /* This has room for two lanes to each rank. */
    struct pollfd *polled;
    /* Some other rank could still send a message for a receive from any source. */
    bool may_hear_more;
    struct waiting_call call;
    int64_t progress_ns;
    int64_t checked_ns; /* When timeouts were last checked. */
    int64_t reported_ns;
};

static void end_message(struct p2p_message *message, const muster_error *error)
{
    request_end(request_of_message(message), error);
}

static bool is_idle(const struct p2p_engine *engine)
{
    return engine->active.count == 0 && engine->shared.any_source_receives.count == 0;
}

static bool is_waiting(const struct p2p_engine *engine)
{
    return engine->awaited_count > 0 || engine->shared.any_source_receives.count > 0;
}

static enum step add(struct p2p_engine *engine, muster_request *request, muster_error *error)
{
    const int32_t tag = request->message.header.root;
    if (request->message.source == NULL) {
        struct p2p_match *match = &engine->matches[request->message.peer];
        list_append(&engine->active, &match->in_engine, match);
        return p2p_match_add(match, &request->message, error);
    }
    list_append(&engine->shared.any_source_receives, &request->message.entry, &request->message);
    enum step step = STEP_PROGRESS;
    for (int32_t rank = 0; rank < mesh_size(engine->comm->mesh) && step == STEP_PROGRESS; rank++)
        step = p2p_match_deliver(&engine->matches[rank], tag, error);
    return step;
}

static void take_submitted(struct p2p_engine *engine)
{
    struct mesh *mesh = engine->comm->mesh;
    pthread_mutex_t *mutex = &engine->comm->requests->mutex;
    while (engine->has_submitted) {
        pthread_mutex_lock(mutex);
        muster_request *request = list_pop(&engine->submitted);
        engine->has_submitted = engine->submitted.count > 0;
        pthread_mutex_unlock(mutex);

        muster_error error;
        if (is_idle(engine))
            engine->progress_ns = clock_now_ns();
        mesh_await_reported_failure(mesh);
        if (mesh_has_failed(mesh))
            request_end(request, mesh_failure(mesh));
        else if (add(engine, request, &error) == STEP_MISMATCH)
            mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &error);
    }
}

static void note_wait(struct p2p_engine *engine, const struct peer *peer, struct link *link)
{
    struct waiting_call *call = &engine->call;
    const bool is_send = peer->lane == LANE_OUTGOING;
    engine->awaited[engine->awaited_count++] =
        (struct awaited){link, (uint32_t)peer->rank, is_send ? POLLOUT : POLLIN};
    if (call->peer_count == 0)
        TEXT_COPY(call->arguments.operation, is_send ? "send" : "receive");
    if (call->peer_count < LIMIT_CALL_PEERS) {
        call->lanes[call->peer_count] = peer->lane;
        call->peers[call->peer_count++] = peer->rank;
    }
}

/* Whether the program is blocked on one of these receives, and has started nothing that this thread
 * has not seen. */
static bool blocks_program(const struct p2p_engine *engine, const struct list *receives)
{
    LIST_EACH (struct p2p_message, receive, receives, entry) {
        if (request_of_message(receive)->is_awaited)
            return !engine->has_submitted;
    }
    return false;
}

/* Advances one peer's sends or receives. Returns true if anything moved. */
static bool step_lane(struct p2p_engine *engine, struct p2p_match *match, enum lane lane)
{
    struct mesh *mesh = engine->comm->mesh;
    struct peer *peer = mesh_peer(mesh, lane, (uint32_t)match->peer_rank);
    struct link *link = peer->rank != mesh_rank(mesh) ? mesh_link(peer) : NULL;
    muster_error error;
    enum step step = STEP_BLOCKED;
    if (link != NULL)
        step = lane == LANE_OUTGOING ? p2p_match_send(match, link)
                                     : p2p_match_receive(match, link, &error);

    /* A stalled link needs another receive to be started. The program cannot do that while it waits
     * for a message behind the stall, so this is a failure. */
    const bool is_stalled =
        lane == LANE_INCOMING && step == STEP_BLOCKED && p2p_match_is_stalled(match);
    if (is_stalled && blocks_program(engine, &match->receives))
        step = STEP_MISMATCH;
    if (step == STEP_HANG_UP)
        engine->call.peer_count = 0;
    if (step == STEP_BLOCKED || step == STEP_HANG_UP)
        note_wait(engine, peer, is_stalled ? NULL : link);
    if (step == STEP_MISMATCH) {
        mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &error);
    } else if (step == STEP_HANG_UP) {
        mesh_report_call(mesh, TRAFFIC_MESSAGES, &engine->call, false);
        mesh_report_failure(mesh, FAILURE_LINK_CLOSED, peer, &link->error);
    }
    return step == STEP_PROGRESS;
}

/* Reads from one peer on behalf of the receives from any source. They need no particular peer, so
 * it is no failure if this link ends between messages. */
static bool poll_any_source(struct p2p_engine *engine, struct p2p_match *match)
{
    struct mesh *mesh = engine->comm->mesh;
    struct peer *peer = mesh_peer(mesh, LANE_INCOMING, (uint32_t)match->peer_rank);
    if (peer->rank == mesh_rank(mesh) || match->has_ended || peer->has_gone)
        return false;
    engine->may_hear_more = true;
    if (p2p_match_is_receiving(match))
        return false;
    struct link *link = mesh_link(peer);
    muster_error error;
    const enum step step = link != NULL ? p2p_match_receive(match, link, &error) : STEP_BLOCKED;
    match->has_ended = step == STEP_HANG_UP && match->header_done == 0;
    if (p2p_match_is_receiving(match))
        list_append(&engine->active, &match->in_engine, match);
    if (step == STEP_MISMATCH)
        mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &error);
    else if (step == STEP_HANG_UP && !match->has_ended)
        mesh_report_failure(mesh, FAILURE_LINK_CLOSED, peer, &link->error);
    else if (step == STEP_BLOCKED)
        note_wait(engine, peer, p2p_match_is_stalled(match) ? NULL : link);
    return step != STEP_BLOCKED;
}

static bool poll_all_sources(struct p2p_engine *engine)
{
    const struct mesh *mesh = engine->comm->mesh;
    const size_t needed = engine->call.peer_count;
    bool has_moved = false;
    engine->may_hear_more = false;
    for (int32_t rank = 0; rank < mesh_size(mesh) && engine->shared.any_source_receives.count > 0 &&
                           !mesh_has_failure_report(mesh);
         rank++)
        has_moved |= poll_any_source(engine, &engine->matches[rank]);
    engine->call.needs_only_one = needed == 0;
    if (needed > 0)
        engine->call.peer_count = needed;
    return has_moved;
}

static bool step_all(struct p2p_engine *engine)
{
    const struct mesh *mesh = engine->comm->mesh;
    bool has_moved = false;
    engine->awaited_count = engine->call.peer_count = 0;
    engine->call.needs_only_one = false;
    engine->call.started_ms = engine->progress_ns / 1000000;
    LIST_EACH (struct p2p_match, match, &engine->active, in_engine) {
        if (match->sends.count > 0 && !mesh_has_failure_report(mesh))
            has_moved |= step_lane(engine, match, LANE_OUTGOING);
        if (p2p_match_is_receiving(match) && !mesh_has_failure_report(mesh))
            has_moved |= step_lane(engine, match, LANE_INCOMING);
        if (match->sends.count == 0 && !p2p_match_is_receiving(match))
            list_remove(&match->in_engine);
    }
    return poll_all_sources(engine) || has_moved;
}

static void report_timeout(const struct p2p_engine *engine, const struct p2p_message *message)
{
    struct mesh *mesh = engine->comm->mesh;
    const int32_t rank = (int32_t)message->peer;
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT,
                rank < mesh_size(mesh) ? rank : -1,
                "rank %d made no progress for %s in a %s, waiting for ", mesh_rank(mesh),
                text_duration(message->timeout_ms).text, message->is_send ? "send" : "receive");
    if (rank < mesh_size(mesh))
        error_append(&error, "rank %d (node %s)", rank, mesh_member(mesh, rank)->node_id);
    else
        error_append(&error, "any rank");
    mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &error);
}

/* Reads how long a wait has lasted without progress. Progress is any movement of a message that was
 * started before the wait, or a new high in the bytes of unexpected messages that are stored on the
 * way to it. Both must come to an end, so other threads' traffic cannot keep the wait from timing
 * out. */
static int64_t read_wait_ns(const struct p2p_engine *engine, struct p2p_message *message,
                            int64_t now_ns)
{
    const struct p2p_match_shared *shared = &engine->shared;
    const size_t unexpected_bytes = shared->unexpected_bytes - shared->missing_bytes;
    if (shared->oldest_moved_number <= message->last_prior_number ||
        unexpected_bytes > message->most_unexpected_bytes)
        message->waited = stopwatch_start(now_ns);
    message->most_unexpected_bytes = MAX(message->most_unexpected_bytes, unexpected_bytes);
    return stopwatch_read_ns(&message->waited, now_ns, engine->comm->node->shared.is_job_suspended);
}

/* A receive may be started long before its message is due, so only a wait can time out. The
 * scheduler is told of a long wait, since it may know that the peer has gone. */
static void check_waits(struct p2p_engine *engine, int64_t now_ns)
{
    struct request_pool *requests = engine->comm->requests;
    int64_t longest_ns = now_ns - engine->progress_ns;
    struct p2p_message overdue;
    bool is_overdue = false;
    pthread_mutex_lock(&requests->mutex);
    LIST_EACH (muster_request, request, &requests->awaited_messages, in_awaited) {
        const int64_t waited_ns =
            request->has_ended ? 0 : read_wait_ns(engine, &request->message, now_ns);
        longest_ns = MAX(longest_ns, waited_ns);
        if (waited_ns / 1000000 >= request->message.timeout_ms) {
            overdue = request->message;
            is_overdue = true;
        }
    }
    pthread_mutex_unlock(&requests->mutex);
    engine->shared.oldest_moved_number = UINT64_MAX;
    engine->checked_ns = now_ns;

    if (is_overdue) {
        report_timeout(engine, &overdue);
    } else if (is_waiting(engine) && MIN(longest_ns, now_ns - engine->reported_ns) >= REPORT_NS) {
        mesh_report_call(engine->comm->mesh, TRAFFIC_MESSAGES, &engine->call, false);
        engine->reported_ns = now_ns;
    }
}

static void report_no_senders(struct mesh *mesh)
{
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, -1,
                "rank %d waits for a message from any rank, but every other has finished",
                mesh_rank(mesh));
    mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &error);
}

static void wait_for_work(struct p2p_engine *engine, int64_t now_ns)
{
    const muster_comm *comm = engine->comm;
    if (!engine->may_hear_more && blocks_program(engine, &engine->shared.any_source_receives))
        report_no_senders(comm->mesh);
    else if (now_ns - engine->progress_ns < comm->yield_ns)
        sched_yield();
    else
        progress_sleep(mesh_wakeup(comm->mesh, TRAFFIC_MESSAGES), engine->awaited,
                       engine->awaited_count, engine->polled,
                       is_waiting(engine) ? INTERRUPT_POLL_MS : INT32_MAX);
}

static void *run_engine(void *context)
{
    struct p2p_engine *engine = context;
    struct mesh *mesh = engine->comm->mesh;
    while (!engine->is_closing || engine->has_submitted || !is_idle(engine)) {
        take_submitted(engine);
        mesh_await_reported_failure(mesh);
        struct p2p_match *match;
        while (mesh_has_failed(mesh) && (match = list_pop(&engine->active)) != NULL)
            p2p_match_clear(match, mesh_failure(mesh));
        while (mesh_has_failed(mesh) && engine->shared.any_source_receives.count > 0)
            end_message(list_pop(&engine->shared.any_source_receives), mesh_failure(mesh));

        const bool has_moved = step_all(engine);
        const int64_t now_ns = clock_now_ns();
        if (has_moved)
            engine->progress_ns = now_ns;
        if (is_idle(engine))
            mesh_end_call(mesh, TRAFFIC_MESSAGES);
        else if (!mesh_has_failure_report(mesh) && now_ns - engine->checked_ns >= CHECK_NS)
            check_waits(engine, now_ns);
        if (!has_moved && !engine->is_closing &&
            (is_idle(engine) || !mesh_has_failure_report(mesh)))
            wait_for_work(engine, now_ns);
    }
    return NULL;
}

static muster_status p2p_engine_new(muster_comm *comm, muster_error *error)
{
    const struct mesh *mesh = comm->mesh;
    struct p2p_engine *engine = calloc(1, sizeof *engine);
    struct p2p_match *matches = calloc((size_t)mesh_size(mesh), sizeof *matches);
    struct awaited *awaited = calloc(2 * (size_t)mesh_size(mesh), sizeof *awaited);
    struct pollfd *polled = calloc(2 * (size_t)mesh_size(mesh) * LIMIT_STRIPES + 1, sizeof *polled);
    muster_status status = engine != NULL && matches != NULL && awaited != NULL && polled != NULL
                               ? MUSTER_OK
                               : error_no_memory(error);
    if (status == MUSTER_OK) {
        engine->comm = comm;
        engine->shared.on_end = end_message;
        engine->shared.oldest_moved_number = UINT64_MAX;
        engine->matches = matches;
        engine->awaited = awaited;
        engine->polled = polled;
        for (int32_t rank = 0; rank < mesh_size(mesh); rank++)
            matches[rank] = (struct p2p_match){
                .own_rank = mesh_rank(mesh), .peer_rank = rank, .shared = &engine->shared};
        status = thread_start(&engine->thread, "muster-messages", run_engine, engine, error);
    }
    if (status == MUSTER_OK) {
        comm->p2p = engine;
    } else {
        free(polled);
        free(awaited);
        free(matches);
        free(engine);
    }
    return status;
}

muster_status p2p_engine_start(muster_comm *comm, const struct p2p_message *message,
                               muster_request **out, muster_error *error)
{
    const struct peer *peer = mesh_member(comm->mesh, message->peer);
    if (message->source == NULL && peer->rank != mesh_rank(comm->mesh) &&
        (peer->address[0] == '\0' || peer->fingerprint[0] == '\0'))
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_LINK_FAILED, peer->rank,
                           "rank %d (node %s) is control-only", peer->rank, peer->node_id);
    muster_request *request;
    muster_status status = request_take(comm, &request, error);
    if (status != MUSTER_OK)
        return status;

    request->message = *message;
    request->message.timeout_ms = comm->op_timeout_ms;
    pthread_mutex_lock(&comm->requests->mutex);
    if (comm->p2p == NULL)
        status = p2p_engine_new(comm, error);
    struct p2p_engine *engine = comm->p2p;
    if (engine != NULL) {
        request->message.number = ++comm->requests->message_count;
        list_append(&engine->submitted, &request->in_runner, request);
        engine->has_submitted = true;
    }
    pthread_mutex_unlock(&comm->requests->mutex);
    if (engine == NULL) {
        request_give_back(request);
        return status;
    }
    descriptor_wakeup_signal(mesh_wakeup(comm->mesh, TRAFFIC_MESSAGES));
    *out = request;
    return MUSTER_OK;
}

void p2p_engine_free(struct p2p_engine *engine)
{
    if (engine == NULL)
        return;
    const struct mesh *mesh = engine->comm->mesh;
    engine->is_closing = true;
    descriptor_wakeup_signal(mesh_wakeup(mesh, TRAFFIC_MESSAGES));
    pthread_join(engine->thread, NULL);
    for (int32_t rank = 0; rank < mesh_size(mesh); rank++)
        p2p_match_clear(&engine->matches[rank], NULL);
    free(engine->polled);
    free(engine->awaited);
    free(engine->matches);
    free(engine);
}
