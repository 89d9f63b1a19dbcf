#include "client/node/session.h"

#include <stdlib.h>
#include <string.h>

#include "client/node/mesh_parts.h"
#include "client/node/probe.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/backoff.h"

struct session {
    muster_node *node;
    bool is_over;

    struct event *beat;
    struct rpc_request *heartbeat;
    int64_t sent_ms;
    int64_t unanswered_since_ms; /* 0 while the scheduler answers. */
    bool is_hurried;

    struct event *rewatch;
    struct rpc_request *watch;
    struct backoff backoff;
    int64_t watched_ms;
    uint64_t seen_sequence;
    uint64_t latest_sequence; /* As the last heartbeat had it. */

    struct list probes;
};

/* The first cause wins. */
static void fail(struct session *session, const muster_error *error, const char *node_id,
                 bool ends_meshes)
{
    muster_node *node = session->node;
    session->is_over = true;
    if (node->has_failed)
        return;
    node->failure = *error;
    node->failure_ends_meshes = ends_meshes;
    TEXT_COPY(node->failure_node_id, node_id);
    control_raise(node->control, &node->has_failed);
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node)
        mesh_follow_node(mesh);
}

static void fail_with_job(struct session *session, const Muster__V1__Cause *cause)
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

/* Handles the refusals that end a lease; anything else is worth another try. */
static bool is_final(struct session *session, const muster_error *error)
{
    if (error->reason == MUSTER_REASON_EVICTED) {
        fail(session, error, session->node->id, true);
    } else if (error->status == MUSTER_NOT_FOUND) {
        /* The members can still reach each other, and collectives need nothing else. */
        muster_error lost;
        error_blame(&lost, MUSTER_NOT_FOUND, MUSTER_REASON_SCHEDULER_LOST, -1,
                    "the scheduler lost the job, as it does when it restarts");
        fail(session, &lost, "", false);
    }
    return session->is_over;
}

/* A node that is a member for several devices has a mesh for each. */
static void take_verdict(muster_node *node, uint64_t communicator_id,
                         const Muster__V1__Cause *cause, bool is_departure)
{
    muster_error error;
    error_of_cause(&error, cause);
    LIST_EACH (struct mesh, mesh, &node->meshes, in_node) {
        if (mesh->communicator_id == communicator_id && is_departure)
            mesh_note_departure(mesh, &error);
        else if (mesh->communicator_id == communicator_id)
            mesh_fail(mesh, &error);
    }
}

static void take_question(struct session *session, const Muster__V1__Call *question)
{
    LIST_EACH (struct mesh, mesh, &session->node->meshes, in_node) {
        if (mesh->communicator_id == question->communicator_id &&
            mesh->device == question->device && question->sequence != 0 &&
            mesh->recall(mesh->recall_context, question->sequence, &mesh->recalled))
            session_hurry(session);
    }
}

static void on_heartbeat(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__HeartbeatResponse *response = (const void *)message;
    struct session *session = context;
    muster_node *node = session->node;
    session->unanswered_since_ms = 0;
    session->latest_sequence = response->last_sequence;
    if (response->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED) {
        fail_with_job(session, response->first_cause);
    } else if (response->rank >= 0 && !node->is_ranked) {
        node->rank = response->rank;
        control_raise(node->control, &node->is_ranked);
    }
    for (size_t i = 0; i < response->n_questions; i++)
        take_question(session, response->questions[i]);
    for (size_t i = 0; i < response->n_verdicts; i++) {
        const Muster__V1__Verdict *verdict = response->verdicts[i];
        take_verdict(node, verdict->communicator_id, verdict->cause, verdict->is_departure);
    }
}

static int64_t patience_end_ms(const struct session *session)
{
    return session->unanswered_since_ms +
           settings_number(&session->node->settings, SETTING_SCHEDULER_TIMEOUT);
}

static void on_heartbeat_done(void *context, const muster_error *error)
{
    struct session *session = context;
    const int64_t now_ms = clock_now_ms();
    session->heartbeat = NULL;
    if (error == NULL) {
        loop_at(session->beat,
                session->is_hurried ? now_ms : session->sent_ms + session->node->heartbeat_ms);
    } else if (!is_final(session, error) && now_ms < patience_end_ms(session)) {
        /* The channel spaces out the attempts to connect. */
        loop_after(session->beat, error->status == MUSTER_UNAVAILABLE
                                      ? BACKOFF_FIRST_MS
                                      : session->node->heartbeat_ms);
    } else {
        muster_error lost;
        error_blame(&lost, MUSTER_UNAVAILABLE, MUSTER_REASON_SCHEDULER_LOST, -1,
                    "the scheduler has not answered for %s: %s",
                    text_duration(now_ms - session->unanswered_since_ms).text, error->message);
        fail(session, &lost, "", true);
    }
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

static void on_beat(int fd UNUSED, short events UNUSED, void *context)
{
    struct session *session = context;
    muster_node *node = session->node;
    if (session->is_over)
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
    request.calls = calls.pointers;
    request.n_calls = calls.count;
    request.recalled = recalled.pointers;
    request.n_recalled = recalled.count;

    session->is_hurried = false;
    session->sent_ms = clock_now_ms();
    if (session->unanswered_since_ms == 0)
        session->unanswered_since_ms = session->sent_ms;
    /* One at a time, with a long deadline: a scheduler that is only paused finds it when it wakes.
     */
    const struct rpc_request_options options = {
        .deadline_ms = patience_end_ms(session),
        .received = on_heartbeat,
        .done = on_heartbeat_done,
        .context = session,
    };
    session->heartbeat =
        rpc_request_start(node->channel, &method_heartbeat, &request.base, &options);
    if (session->heartbeat == NULL)
        loop_after(session->beat, node->heartbeat_ms);
}

void session_hurry(struct session *session)
{
    if (session == NULL)
        return;
    session->is_hurried = true;
    if (session->heartbeat == NULL)
        loop_soon(session->beat);
}

static void on_event(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__Event *event = (const void *)message;
    struct session *session = context;
    session->seen_sequence = MAX(session->seen_sequence, event->sequence);
    switch (event->type) {
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_READY:
        session_hurry(session);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_GROUP_FAILED:
        take_verdict(session->node, event->communicator_id, event->cause, false);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_FAILED:
        fail_with_job(session, event->cause);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_FINISHED:
        session->is_over = true;
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_PROBE:
        probe_start(session->node, &session->probes, event->node_id, event->address);
        break;
    default:
        break;
    }
}

static void on_watch_done(void *context, const muster_error *error)
{
    struct session *session = context;
    session->watch = NULL;
    if (error != NULL && is_final(session, error))
        return;
    /* Heartbeats bring the job's state and the communicators' verdicts too, so nothing is lost. */
    if (error != NULL && error->status == MUSTER_OUT_OF_RANGE)
        session->seen_sequence = session->latest_sequence;
    if (clock_now_ms() - session->watched_ms > BACKOFF_LONGEST_MS)
        session->backoff = (struct backoff){0};
    loop_after(session->rewatch, backoff_next_ms(&session->backoff));
}

static void on_rewatch(int fd UNUSED, short events UNUSED, void *context)
{
    struct session *session = context;
    if (session->is_over)
        return;
    Muster__V1__WatchEventsRequest request = MUSTER__V1__WATCH_EVENTS_REQUEST__INIT;
    request.lease = session->node->lease;
    request.after_sequence = session->seen_sequence;
    const struct rpc_request_options options = {DEADLINE_NEVER, .received = on_event,
                                                .done = on_watch_done, .context = session};
    session->watched_ms = clock_now_ms();
    session->watch =
        rpc_request_start(session->node->channel, &method_watch_events, &request.base, &options);
    if (session->watch == NULL)
        on_watch_done(session, NULL);
}

struct session *session_new(muster_node *node)
{
    struct session *session = calloc(1, sizeof *session);
    if (session == NULL)
        return NULL;
    session->node = node;
    session->beat = evtimer_new(control_loop(node->control), on_beat, session);
    session->rewatch = evtimer_new(control_loop(node->control), on_rewatch, session);
    if (session->beat == NULL || session->rewatch == NULL) {
        session_free(session);
        return NULL;
    }
    loop_soon(session->rewatch);
    loop_soon(session->beat);
    return session;
}

void session_free(struct session *session)
{
    if (session == NULL)
        return;
    rpc_request_cancel(session->heartbeat);
    rpc_request_cancel(session->watch);
    loop_event_free(session->beat);
    loop_event_free(session->rewatch);
    probe_stop_all(&session->probes);
    free(session);
}
