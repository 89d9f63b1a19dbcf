#include "client/node/heartbeat.h"

#include "client/node/event_queue.h"
#include "client/node/event_stream.h"
#include "client/node/group_observer.h"
#include "client/node/node_clock.h"
#include "client/node/node_state.h"
#include "client/node/session.h"
#include "common/base/clock.h"
#include "common/config/settings.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/rpc/channel.h"

static void take_question(struct session *session, const Muster__V1__Call *question)
{
    LIST_EACH (struct group_observer, observer, &session->node->loop.observers, in_node) {
        if (observer->communicator_id == question->communicator_id &&
            observer->ops->on_question(observer, question))
            session_heartbeat_now(session);
    }
}

static void on_heartbeat(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__HeartbeatResponse *response = (const void *)message;
    struct session *session = context;
    session->unanswered_since_ms = 0;
    node_clock_set_suspended(session->node, response->is_suspended);
    session->latest_sequence = response->last_sequence;
    if (atomic_exchange(&session->node->shared.is_scheduler_lost, false))
        event_queue_add_own(session->node->events, MUSTER_EVENT_SCHEDULER_BACK,
                            "the scheduler answers again");
    session_take_node_state(session, response);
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
    node_clock_set_suspended(session->node, false);
    if (session_is_final(session, error))
        return;
    if (scheduler_timeout_left_ms(session) <= 0)
        session_take_scheduler_timeout(session, error);
    /* A retry need not back off, because the channel spaces out the attempts to connect. */
    loop_after(session->heartbeat_timer,
               error->status == MUSTER_UNAVAILABLE || error->status == MUSTER_DEADLINE_EXCEEDED
                   ? BACKOFF_FIRST_MS
                   : session->node->heartbeat_ms);
}

void heartbeat_on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct session *session = context;
    muster_node *node = session->node;
    /* A node that gets no more answers would never hear that the job has resumed, so it stops
     * counting as suspended. */
    const bool is_unanswered =
        session->heartbeat != NULL && clock_now_ms() - session->sent_ms > LIMIT_SUSPENSION_MS;
    node_clock_set_suspended(node,
                             node->shared.is_job_suspended && !session->is_over && !is_unanswered);
    if (session->is_over)
        return;
    /* The timer is set again here, so that links are checked even while a heartbeat goes
     * unanswered. */
    loop_after(session->heartbeat_timer, node->heartbeat_ms);
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node)
        observer->ops->on_tick(observer);
    if (session->heartbeat != NULL)
        return;

    struct heartbeat_calls calls;
    struct heartbeat_calls recalled;
    calls.count = recalled.count = 0;
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node)
        observer->ops->on_heartbeat(observer, &calls, &recalled);
    Muster__V1__HeartbeatRequest request = MUSTER__V1__HEARTBEAT_REQUEST__INIT;
    request.lease = node->lease;
    request.is_hard_to_reach = node->loop.is_hard_to_reach;
    request.calls = calls.pointers;
    request.n_calls = calls.count;
    request.recalled = recalled.pointers;
    request.n_recalled = recalled.count;

    session->is_heartbeat_due = false;
    session->is_on_new_connection = rpc_request_is_left_behind(session->stream);
    session->sent_ms = clock_now_ms();
    if (session->unanswered_since_ms == 0)
        session->unanswered_since_ms = node_clock_ms(node);
    /* The deadline is long, so that a scheduler which is only paused finds this heartbeat when it
     * wakes. */
    const struct rpc_request_options options = {
        .deadline_ms = session->sent_ms + scheduler_timeout_left_ms(session),
        .received = on_heartbeat,
        .done = on_heartbeat_done,
        .context = session,
    };
    session->heartbeat =
        rpc_request_start(node->loop.channel, &method_heartbeat, &request.base, &options);
}
