/* A node's heartbeats, and what ends its lease. */
#include "client/node/session_parts.h"

#include <stdlib.h>
#include <string.h>

#include "client/node/mesh_parts.h"
#include "client/node/probe.h"
#include "common/base/clock.h"
#include "common/base/text.h"

/* The first cause wins. */
static void fail(struct session *session, const muster_error *error, const char *node_id,
                 bool ends_meshes)
{
    muster_node *node = session->node;
    session->is_over = true;
    if (node->has_failed)
        return;
    node->failure = *error;
    if (error->reason == MUSTER_REASON_EVICTED && session->denial.status != MUSTER_OK)
        error_append(&node->failure, "; its last heartbeat was refused: %s",
                     session->denial.message);
    node->failure_ends_meshes = ends_meshes;
    TEXT_COPY(node->failure_node_id, node_id);
    control_raise(node->control, &node->has_failed);
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node)
        mesh_follow_node_failure(mesh);
}

void session_fail_with_job(struct session *session, const Muster__V1__Cause *cause)
{
    muster_error error;
    const char *node_id = cause != NULL ? cause->node_id : "";
    error_of_cause(&error, cause);
    if (error.reason == MUSTER_REASON_PEER_LOST && strcmp(node_id, session->node->id) == 0) {
        error.reason = MUSTER_REASON_EVICTED;
        error_prepend(&error, "this node was evicted");
    }
    fail(session, &error, node_id, true);
}

void session_fail_own_node(struct session *session, const char *message)
{
    if (session == NULL)
        return;
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, session->node->rank,
                "this node has failed: %s", message);
    fail(session, &error, session->node->id, true);
}

static void tell_of_removal(struct session *session, const char *message)
{
    if (!atomic_exchange(&session->node->has_heard_of_removal, true))
        event_queue_add_own(session->node->events, MUSTER_EVENT_REMOVED, message);
}

/* Its communicators live on: others may still need what it has sent. */
static void take_removal(struct session *session, const muster_error *error)
{
    muster_node *node = session->node;
    session->is_over = true;
    if (node->is_removed)
        return;
    tell_of_removal(session, error->message);
    node->removal = *error;
    control_raise(node->control, &node->is_removed);
    control_raise(node->control, &node->is_placed);
}

static void lose_scheduler(struct session *session, const muster_error *error)
{
    if (!atomic_exchange(&session->node->is_scheduler_lost, true))
        event_queue_add_own(session->node->events, MUSTER_EVENT_SCHEDULER_LOST, error->message);
}

bool session_is_final(struct session *session, const muster_error *error)
{
    if (session->is_cut_off)
        return true;
    if (error->reason == MUSTER_REASON_REMOVED) {
        take_removal(session, error);
    } else if (error->reason == MUSTER_REASON_EVICTED) {
        event_queue_add_own(session->node->events, MUSTER_EVENT_EVICTED, error->message);
        fail(session, error, session->node->id, true);
    } else if (error->status == MUSTER_NOT_FOUND) {
        /* The members can still reach each other, and collectives need nothing else. */
        muster_error lost;
        error_blame(&lost, MUSTER_NOT_FOUND, MUSTER_REASON_SCHEDULER_LOST, -1,
                    "the scheduler lost the job, as it does when it restarts without --state");
        fail(session, &lost, "", false);
        lose_scheduler(session, &lost);
    } else {
        return false;
    }
    session->is_cut_off = true;
    return true;
}

/* A node that is a member for several devices has a mesh for each. */
void session_take_verdict(struct session *session, uint64_t communicator_id,
                          const Muster__V1__Cause *cause, bool is_departure)
{
    muster_error error;
    error_of_cause(&error, cause);
    if (!is_departure)
        session->failures[session->failure_count++ % RECENT_FAILURES] =
            (struct group_failure){communicator_id, error};
    LIST_EACH (struct mesh, mesh, &session->node->meshes, in_node) {
        if (mesh->communicator_id == communicator_id && is_departure)
            mesh_note_departure(mesh, &error);
        else if (mesh->communicator_id == communicator_id)
            mesh_fail(mesh, &error);
    }
}

const muster_error *session_recall_failure(const struct session *session, uint64_t communicator_id)
{
    for (size_t i = 0; session != NULL && i < RECENT_FAILURES; i++) {
        if (session->failures[i].communicator_id == communicator_id)
            return &session->failures[i].error;
    }
    return NULL;
}

void session_take_resize(const struct session *session, uint64_t communicator_id)
{
    LIST_EACH (struct mesh, mesh, &session->node->meshes, in_node) {
        if (mesh->communicator_id == communicator_id)
            mesh->is_resize_due = true;
    }
}

static void take_question(struct session *session, const Muster__V1__Call *question)
{
    LIST_EACH (struct mesh, mesh, &session->node->meshes, in_node) {
        if (mesh->communicator_id == question->communicator_id &&
            mesh->device == question->device && question->sequence != 0 &&
            mesh->recall(mesh->lookup_context, question->sequence, &mesh->recalled))
            session_heartbeat_now(session);
    }
}

static void take_node_state(struct session *session, const Muster__V1__HeartbeatResponse *response)
{
    muster_node *node = session->node;
    muster_error removal;
    node->is_spare = response->node_state == MUSTER__V1__NODE_STATE__NODE_STATE_SPARE;
    if (response->removal != NULL) {
        error_of_cause(&removal, response->removal);
        take_removal(session, &removal);
    } else if (response->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED) {
        session_fail_with_job(session, response->first_cause);
    } else if (response->node_state == MUSTER__V1__NODE_STATE__NODE_STATE_LEAVING) {
        tell_of_removal(session, "the job was scaled in, and this node should finish");
        control_raise(node->control, &node->is_placed);
    } else if (response->rank >= 0) {
        node_take_rank(node, response->rank, response->epoch);
    }
}

/* The clock is read first, so that the time up to now counts as what it was. */
static void set_job_suspended(muster_node *node, bool is_suspended)
{
    node_clock_ms(node);
    node->is_job_suspended = is_suspended;
}

static void on_heartbeat(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__HeartbeatResponse *response = (const void *)message;
    struct session *session = context;
    session->unanswered_since_ms = 0;
    set_job_suspended(session->node, response->is_suspended);
    session->latest_sequence = response->last_sequence;
    if (atomic_exchange(&session->node->is_scheduler_lost, false))
        event_queue_add_own(session->node->events, MUSTER_EVENT_SCHEDULER_BACK,
                            "the scheduler answers again");
    take_node_state(session, response);
    session_take_resize(session, response->resize_due_id);
    for (size_t i = 0; i < response->n_questions; i++)
        take_question(session, response->questions[i]);
    for (size_t i = 0; i < response->n_verdicts; i++) {
        const Muster__V1__Verdict *verdict = response->verdicts[i];
        session_take_verdict(session, verdict->communicator_id, verdict->cause,
                             verdict->is_departure);
    }
}

static int64_t scheduler_timeout_left_ms(const struct session *session)
{
    return session->unanswered_since_ms +
           settings_number(&session->node->settings, SETTING_SCHEDULER_TIMEOUT) -
           node_clock_ms(session->node);
}

/* Under the other policies the job can outlast this, so the node goes on trying. */
static void on_scheduler_timeout(struct session *session, const muster_error *error)
{
    muster_error lost;
    error_blame(&lost, MUSTER_UNAVAILABLE, MUSTER_REASON_SCHEDULER_LOST, -1,
                "the scheduler has not answered for %s: %s",
                text_duration(node_clock_ms(session->node) - session->unanswered_since_ms).text,
                error->message);
    session->unanswered_since_ms = 0;
    if (session->node->on_failure == MUSTER_ON_FAILURE_ABORT) {
        session->is_cut_off = true;
        fail(session, &lost, "", true);
    }
    lose_scheduler(session, &lost);
}

static void on_heartbeat_done(void *context, const muster_error *error)
{
    struct session *session = context;
    const int64_t now_ms = clock_now_ms();
    session->heartbeat = NULL;
    const bool is_denied = error != NULL && (error->status == MUSTER_PERMISSION_DENIED ||
                                             error->status == MUSTER_UNAUTHENTICATED);
    session->denial = is_denied ? *error : (muster_error){MUSTER_OK};
    if (error == NULL) {
        if (session->is_on_new_connection)
            event_stream_follow_connection(session);
        loop_at(session->heartbeat_timer, session->is_heartbeat_due
                                              ? now_ms
                                              : session->sent_ms + session->node->heartbeat_ms);
        return;
    }
    set_job_suspended(session->node, false);
    if (session_is_final(session, error))
        return;
    if (scheduler_timeout_left_ms(session) <= 0)
        on_scheduler_timeout(session, error);
    /* The channel spaces out the attempts to connect. */
    loop_after(session->heartbeat_timer,
               error->status == MUSTER_UNAVAILABLE || error->status == MUSTER_DEADLINE_EXCEEDED
                   ? BACKOFF_FIRST_MS
                   : session->node->heartbeat_ms);
}

struct call_list {
    Muster__V1__Call items[LIMIT_NODE_CALLS];
    Muster__V1__Call *pointers[LIMIT_NODE_CALLS];
    size_t count;
};

static void add_call(struct call_list *list, const struct mesh *mesh, struct waiting_call *call)
{
    if (list->count == LIMIT_NODE_CALLS)
        return;
    list->pointers[list->count] = &list->items[list->count];
    mesh_describe_call(mesh, call, list->pointers[list->count++]);
}

static void on_heartbeat_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct session *session = context;
    muster_node *node = session->node;
    /* A node that gets no more answers would never hear that the job has resumed. */
    const bool is_unanswered =
        session->heartbeat != NULL && clock_now_ms() - session->sent_ms > LIMIT_SUSPENSION_MS;
    set_job_suspended(node, node->is_job_suspended && !session->is_over && !is_unanswered);
    if (session->is_over)
        return;
    /* Links are watched even while the scheduler keeps us waiting. */
    loop_after(session->heartbeat_timer, node->heartbeat_ms);
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node)
        mesh_check_paths(mesh);
    if (session->heartbeat != NULL)
        return;

    struct call_list calls;
    struct call_list recalled;
    calls.count = recalled.count = 0;
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node) {
        for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++) {
            if (mesh->is_waiting[traffic])
                add_call(&calls, mesh, &mesh->calls[traffic]);
        }
        if (mesh->recalled.sequence != 0)
            add_call(&recalled, mesh, &mesh->recalled);
        mesh->recalled.sequence = 0;
    }
    Muster__V1__HeartbeatRequest request = MUSTER__V1__HEARTBEAT_REQUEST__INIT;
    request.lease = node->lease;
    request.is_hard_to_reach = node->is_hard_to_reach;
    request.calls = calls.pointers;
    request.n_calls = calls.count;
    request.recalled = recalled.pointers;
    request.n_recalled = recalled.count;

    session->is_heartbeat_due = false;
    session->is_on_new_connection = rpc_request_is_left_behind(session->stream);
    session->sent_ms = clock_now_ms();
    if (session->unanswered_since_ms == 0)
        session->unanswered_since_ms = node_clock_ms(node);
    /* One at a time, with a long deadline: a scheduler that is only paused finds it when it wakes.
     */
    const struct rpc_request_options options = {
        .deadline_ms = session->sent_ms + scheduler_timeout_left_ms(session),
        .received = on_heartbeat,
        .done = on_heartbeat_done,
        .context = session,
    };
    session->heartbeat =
        rpc_request_start(node->channel, &method_heartbeat, &request.base, &options);
}

void session_heartbeat_now(struct session *session)
{
    if (session == NULL)
        return;
    session->is_heartbeat_due = true;
    if (session->heartbeat == NULL)
        loop_soon(session->heartbeat_timer);
}

struct session *session_new(muster_node *node, uint64_t prior_events, bool is_forming)
{
    struct session *session = calloc(1, sizeof *session);
    if (session == NULL)
        return NULL;
    session->node = node;
    session->seen_sequence = prior_events;
    node_clock_set_period(node, node->heartbeat_ms);
    session->heartbeat_timer =
        evtimer_new(control_loop(node->control), on_heartbeat_timer, session);
    session->stream_timer =
        evtimer_new(control_loop(node->control), event_stream_on_timer, session);
    if (session->heartbeat_timer == NULL || session->stream_timer == NULL) {
        session_free(session);
        return NULL;
    }
    loop_soon(session->stream_timer);
    loop_after(session->heartbeat_timer, is_forming ? node->heartbeat_ms : 0);
    return session;
}

void session_free(struct session *session)
{
    if (session == NULL)
        return;
    set_job_suspended(session->node, false);
    rpc_request_cancel(session->heartbeat);
    rpc_request_cancel(session->stream);
    loop_event_free(session->heartbeat_timer);
    loop_event_free(session->stream_timer);
    probe_stop_all(&session->probes);
    free(session);
}
