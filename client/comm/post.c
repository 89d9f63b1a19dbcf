#include "client/comm/post.h"

#include <sched.h>
#include <stdlib.h>

#include "client/comm/postbox.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    CHECK_NS = 1000000,
    REPORT_NS = INTERRUPT_POLL_MS * 1000000
};

struct post {
    muster_comm *comm;
    pthread_t thread;
    struct list submitted; /* Under the requests' mutex. */
    atomic_bool has_submitted;
    atomic_bool is_closing;

    /* The thread's own. */
    struct postbox *boxes; /* By rank. */
    struct list active;
    struct postbox_shared shared;
    size_t awaited_count;
    struct awaited *awaited; /* Room for two lanes to each rank. */
    struct pollfd *polled;
    bool may_hear_more; /* From another rank, for a receive from any. */
    struct waiting_call call;
    int64_t progress_ns;
    int64_t checked_ns; /* For timeouts. */
    int64_t reported_ns;
};

static bool is_idle(const struct post *post)
{
    return post->active.count == 0 && post->shared.open_receives.count == 0;
}

static bool is_waiting(const struct post *post)
{
    return post->awaited_count > 0 || post->shared.open_receives.count > 0;
}

static enum step add(struct post *post, muster_request *request, muster_error *error)
{
    const int32_t tag = request->message.header.root;
    if (request->message.source == NULL) {
        struct postbox *box = &post->boxes[request->message.peer];
        list_append(&post->active, &box->in_post, box);
        return postbox_add(box, request, error);
    }
    list_append(&post->shared.open_receives, &request->in_runner, request);
    enum step step = STEP_PROGRESS;
    for (int32_t rank = 0; rank < post->comm->mesh->size && step == STEP_PROGRESS; rank++)
        step = postbox_match(&post->boxes[rank], tag, error);
    return step;
}

static void take_submitted(struct post *post)
{
    struct mesh *mesh = post->comm->mesh;
    pthread_mutex_t *mutex = &post->comm->requests->mutex;
    while (post->has_submitted) {
        pthread_mutex_lock(mutex);
        muster_request *request = list_pop(&post->submitted);
        post->has_submitted = post->submitted.count > 0;
        pthread_mutex_unlock(mutex);

        muster_error error;
        if (is_idle(post))
            post->progress_ns = clock_now_ns();
        mesh_settle(mesh);
        if (mesh->has_failed)
            request_end(request, &mesh->failure);
        else if (add(post, request, &error) == STEP_MISMATCH)
            mesh_complain(mesh, COMPLAINT_FOUND, NULL, &error);
    }
}

static void note_wait(struct post *post, const struct peer *peer, struct link *link)
{
    struct waiting_call *call = &post->call;
    const bool is_send = peer->lane == LANE_OUTGOING;
    post->awaited[post->awaited_count++] =
        (struct awaited){link, (uint32_t)peer->rank, is_send ? POLLOUT : POLLIN};
    if (call->peer_count == 0)
        TEXT_COPY(call->arguments.operation, is_send ? "send" : "receive");
    if (call->peer_count < LIMIT_CALL_PEERS) {
        call->lanes[call->peer_count] = peer->lane;
        call->peers[call->peer_count++] = peer->rank;
    }
}

/* Whether the program is blocked on one of these, and has started nothing that we have not seen. */
static bool holds_up_the_program(const struct post *post, const struct list *receives)
{
    LIST_EACH (const muster_request, receive, receives, in_runner) {
        if (receive->is_awaited)
            return !post->has_submitted;
    }
    return false;
}

/* True if anything moved. */
static bool step_lane(struct post *post, struct postbox *box, enum lane lane)
{
    struct mesh *mesh = post->comm->mesh;
    struct peer *peer = mesh_peer(mesh, lane, (uint32_t)box->peer_rank);
    struct link *link = peer->rank != mesh->rank ? mesh_link(peer) : NULL;
    muster_error error;
    enum step step = STEP_BLOCKED;
    if (link != NULL)
        step = lane == LANE_OUTGOING ? postbox_send(box, link) : postbox_receive(box, link, &error);

    /* The receive that would clear a jam cannot be started while the program waits behind it. */
    const bool is_jammed = lane == LANE_INCOMING && step == STEP_BLOCKED && postbox_is_jammed(box);
    if (is_jammed && holds_up_the_program(post, &box->receives))
        step = STEP_MISMATCH;
    if (step == STEP_HANG_UP)
        post->call.peer_count = 0;
    if (step == STEP_BLOCKED || step == STEP_HANG_UP)
        note_wait(post, peer, is_jammed ? NULL : link);
    if (step == STEP_MISMATCH) {
        mesh_complain(mesh, COMPLAINT_FOUND, NULL, &error);
    } else if (step == STEP_HANG_UP) {
        mesh_report_call(mesh, TRAFFIC_MESSAGES, &post->call, false);
        mesh_complain(mesh, COMPLAINT_HANG_UP, peer, &link->error);
    }
    return step == STEP_PROGRESS;
}

/* For the receives from any rank. No one peer is needed, so its link may end. */
static bool listen_to(struct post *post, struct postbox *box)
{
    struct mesh *mesh = post->comm->mesh;
    struct peer *peer = mesh_peer(mesh, LANE_INCOMING, (uint32_t)box->peer_rank);
    if (peer->rank == mesh->rank || box->has_ended || peer->has_gone)
        return false;
    post->may_hear_more = true;
    if (postbox_is_receiving(box))
        return false;
    struct link *link = mesh_link(peer);
    muster_error error;
    const enum step step = link != NULL ? postbox_receive(box, link, &error) : STEP_BLOCKED;
    box->has_ended = step == STEP_HANG_UP && box->header_done == 0;
    if (postbox_is_receiving(box))
        list_append(&post->active, &box->in_post, box);
    if (step == STEP_MISMATCH)
        mesh_complain(mesh, COMPLAINT_FOUND, NULL, &error);
    else if (step == STEP_HANG_UP && !box->has_ended)
        mesh_complain(mesh, COMPLAINT_HANG_UP, peer, &link->error);
    else if (step == STEP_BLOCKED)
        note_wait(post, peer, postbox_is_jammed(box) ? NULL : link);
    return step != STEP_BLOCKED;
}

static bool listen_to_all(struct post *post)
{
    const struct mesh *mesh = post->comm->mesh;
    const size_t needed = post->call.peer_count;
    bool has_moved = false;
    post->may_hear_more = false;
    for (int32_t rank = 0;
         rank < mesh->size && post->shared.open_receives.count > 0 && !mesh->has_complaint; rank++)
        has_moved |= listen_to(post, &post->boxes[rank]);
    post->call.needs_only_one = needed == 0;
    if (needed > 0)
        post->call.peer_count = needed;
    return has_moved;
}

static bool step_all(struct post *post)
{
    const struct mesh *mesh = post->comm->mesh;
    bool has_moved = false;
    post->awaited_count = post->call.peer_count = 0;
    post->call.needs_only_one = false;
    post->call.started_ms = post->progress_ns / 1000000;
    LIST_EACH (struct postbox, box, &post->active, in_post) {
        if (box->sends.count > 0 && !mesh->has_complaint)
            has_moved |= step_lane(post, box, LANE_OUTGOING);
        if (postbox_is_receiving(box) && !mesh->has_complaint)
            has_moved |= step_lane(post, box, LANE_INCOMING);
        if (box->sends.count == 0 && !postbox_is_receiving(box))
            list_remove(&box->in_post);
    }
    return listen_to_all(post) || has_moved;
}

static void complain_of_timeout(const struct post *post, const struct message *message)
{
    struct mesh *mesh = post->comm->mesh;
    const int32_t rank = (int32_t)message->peer;
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT,
                rank < mesh->size ? rank : -1,
                "rank %d made no progress for %s in a %s, waiting for ", mesh->rank,
                text_duration(message->timeout_ms).text, message->is_send ? "send" : "receive");
    if (rank < mesh->size)
        error_append(&error, "rank %d (node %s)", rank, mesh->peers[rank].node_id);
    else
        error_append(&error, "any rank");
    mesh_complain(mesh, COMPLAINT_FOUND, NULL, &error);
}

/* Reads how long a wait has lasted without progress. Progress is any movement of a message that was
 * started before the wait, or a new high in the bytes that are set aside on the way to it. Both
 * must come to an end, so other threads' traffic cannot keep the wait from its timeout. */
static int64_t read_wait_ns(const struct post *post, struct message *message, int64_t now_ns)
{
    const struct postbox_shared *shared = &post->shared;
    const size_t early_bytes = shared->early_bytes - shared->missing_bytes;
    if (shared->oldest_moved_turn <= message->last_prior_turn ||
        early_bytes > message->most_early_bytes)
        message->waited = stopwatch_start(now_ns);
    message->most_early_bytes = MAX(message->most_early_bytes, early_bytes);
    return stopwatch_read_ns(&message->waited, now_ns, post->comm->node->is_job_suspended);
}

/* A receive may be started long before its message is due, so only a wait can time out. The
 * scheduler is told of a long wait, since it may know that the peer has gone. */
static void check_waits(struct post *post, int64_t now_ns)
{
    struct requests *requests = post->comm->requests;
    int64_t longest_ns = now_ns - post->progress_ns;
    struct message overdue;
    bool is_overdue = false;
    pthread_mutex_lock(&requests->mutex);
    LIST_EACH (muster_request, request, &requests->awaited_messages, in_awaited) {
        const int64_t waited_ns =
            request->has_ended ? 0 : read_wait_ns(post, &request->message, now_ns);
        longest_ns = MAX(longest_ns, waited_ns);
        if (waited_ns / 1000000 >= request->message.timeout_ms) {
            overdue = request->message;
            is_overdue = true;
        }
    }
    pthread_mutex_unlock(&requests->mutex);
    post->shared.oldest_moved_turn = UINT64_MAX;
    post->checked_ns = now_ns;

    if (is_overdue) {
        complain_of_timeout(post, &overdue);
    } else if (is_waiting(post) && MIN(longest_ns, now_ns - post->reported_ns) >= REPORT_NS) {
        mesh_report_call(post->comm->mesh, TRAFFIC_MESSAGES, &post->call, false);
        post->reported_ns = now_ns;
    }
}

static void complain_of_solitude(struct mesh *mesh)
{
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, -1,
                "rank %d waits for a message from any rank, but every other has finished",
                mesh->rank);
    mesh_complain(mesh, COMPLAINT_FOUND, NULL, &error);
}

static void rest(struct post *post, int64_t now_ns)
{
    const muster_comm *comm = post->comm;
    if (!post->may_hear_more && holds_up_the_program(post, &post->shared.open_receives))
        complain_of_solitude(comm->mesh);
    else if (now_ns - post->progress_ns < comm->yield_ns)
        sched_yield();
    else
        comm_sleep(comm->mesh->wakeups[TRAFFIC_MESSAGES], post->awaited, post->awaited_count,
                   post->polled, is_waiting(post) ? INTERRUPT_POLL_MS : INT32_MAX);
}

static void *carry(void *context)
{
    struct post *post = context;
    struct mesh *mesh = post->comm->mesh;
    while (!post->is_closing || post->has_submitted || !is_idle(post)) {
        take_submitted(post);
        mesh_settle(mesh);
        struct postbox *box;
        while (mesh->has_failed && (box = list_pop(&post->active)) != NULL)
            postbox_clear(box, &mesh->failure);
        while (mesh->has_failed && post->shared.open_receives.count > 0)
            request_end(list_pop(&post->shared.open_receives), &mesh->failure);

        const bool has_moved = step_all(post);
        const int64_t now_ns = clock_now_ns();
        if (has_moved)
            post->progress_ns = now_ns;
        if (is_idle(post))
            mesh_end_call(mesh, TRAFFIC_MESSAGES);
        else if (!mesh->has_complaint && now_ns - post->checked_ns >= CHECK_NS)
            check_waits(post, now_ns);
        if (!has_moved && !post->is_closing && (is_idle(post) || !mesh->has_complaint))
            rest(post, now_ns);
    }
    return NULL;
}

static muster_status post_new(muster_comm *comm, muster_error *error)
{
    const struct mesh *mesh = comm->mesh;
    struct post *post = calloc(1, sizeof *post);
    struct postbox *boxes = calloc((size_t)mesh->size, sizeof *boxes);
    struct awaited *awaited = calloc(2 * (size_t)mesh->size, sizeof *awaited);
    struct pollfd *polled = calloc(2 * (size_t)mesh->size + 1, sizeof *polled);
    muster_status status = post != NULL && boxes != NULL && awaited != NULL && polled != NULL
                               ? MUSTER_OK
                               : error_no_memory(error);
    if (status == MUSTER_OK) {
        post->comm = comm;
        post->shared.oldest_moved_turn = UINT64_MAX;
        post->boxes = boxes;
        post->awaited = awaited;
        post->polled = polled;
        for (int32_t rank = 0; rank < mesh->size; rank++)
            boxes[rank] = (struct postbox){.own_rank = mesh->rank, rank, &post->shared};
        status = thread_start(&post->thread, "muster-messages", carry, post, error);
    }
    if (status == MUSTER_OK) {
        comm->post = post;
    } else {
        free(polled);
        free(awaited);
        free(boxes);
        free(post);
    }
    return status;
}

muster_status post_start(muster_comm *comm, const struct message *message, muster_request **out,
                         muster_error *error)
{
    const struct peer *peer = &comm->mesh->peers[message->peer];
    if (message->source == NULL && peer->rank != comm->mesh->rank &&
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
    if (comm->post == NULL)
        status = post_new(comm, error);
    struct post *post = comm->post;
    if (post != NULL) {
        request->message.turn = ++comm->requests->message_count;
        list_append(&post->submitted, &request->in_runner, request);
        post->has_submitted = true;
    }
    pthread_mutex_unlock(&comm->requests->mutex);
    if (post == NULL) {
        request_give_back(request);
        return status;
    }
    descriptor_wakeup_signal(comm->mesh->wakeups[TRAFFIC_MESSAGES]);
    *out = request;
    return MUSTER_OK;
}

void post_free(struct post *post)
{
    if (post == NULL)
        return;
    const struct mesh *mesh = post->comm->mesh;
    post->is_closing = true;
    descriptor_wakeup_signal(mesh->wakeups[TRAFFIC_MESSAGES]);
    pthread_join(post->thread, NULL);
    for (int32_t rank = 0; rank < mesh->size; rank++)
        postbox_clear(&post->boxes[rank], NULL);
    free(post->polled);
    free(post->awaited);
    free(post->boxes);
    free(post);
}
