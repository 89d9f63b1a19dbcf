#include "client/node/event_stream.h"

#include <string.h>

#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "client/node/group_observer.h"
#include "client/node/node.h"
#include "client/node/probe.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/backoff.h"
#include "common/net/loop.h"
#include "common/rpc/channel.h"

static void pass_on(struct session *session, const Muster__V1__Event *from)
{
    struct event_queue *queue = session->node->events;
    muster_event event = {.size = sizeof event,
                          .sequence = from->sequence,
                          .epoch = from->epoch,
                          .missed = 0,
                          .type = (int32_t)from->type,
                          .rank = from->rank,
                          .workers = from->workers,
                          .servers = from->servers,
                          .code = from->code,
                          .data_bytes = (uint32_t)MIN(from->data.len, sizeof event.data)};
    if (event.data_bytes > 0)
        memcpy(event.data, from->data.data, event.data_bytes);
    text_escape(event.node_id, sizeof event.node_id, from->node_id);
    text_escape(event.message, sizeof event.message, from->message);
    if (from->sequence > session->seen_sequence + 1)
        event_queue_add_missed(queue, from->sequence - session->seen_sequence - 1);
    event_queue_add(queue, &event);
    session->seen_sequence = from->sequence;
}

/* A signal for a group that the node does not know yet is dropped, and its sender will repeat it.
 */
static void pass_signal(muster_node *node, const Muster__V1__PeerSignal *signal)
{
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node) {
        if (signal != NULL && observer->communicator_id == signal->communicator_id)
            observer->ops->on_signal(observer, signal);
    }
}

static void on_event(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__Event *event = (const void *)message;
    struct session *session = context;
    muster_node *node = session->node;
    /* The event is queued before it takes effect. A program whose call fails because of it then
     * finds the reason among its events. */
    if (event->sequence > session->seen_sequence)
        pass_on(session, event);
    if (event->readers_rank_case != 0) {
        node->shared.is_spare = false;
        node_take_rank(node, event->own_rank, event->epoch);
    } else if (!node->shared.is_placed ||
               event->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_READY) {
        session_heartbeat_now(session);
    }
    switch (event->type) {
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_GROUP_FAILED:
        session_take_verdict(session, event->communicator_id, event->cause, false);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_RESIZE_DUE:
        session_take_resize(session, event->communicator_id);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_FAILED:
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_FINISHED:
        if (event->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_FAILED)
            session_fail_with_job(session, event->cause);
        session->is_over = session->is_cut_off = true;
        control_raise(node->control, &node->shared.has_seen_end);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_PROBE:
        probe_start(node, &session->probes, event->node_id, event->address);
        break;
    case MUSTER__V1__EVENT_TYPE__EVENT_TYPE_PEER_SIGNAL:
        pass_signal(node, event->signal);
        break;
    default:
        break;
    }
}

static void on_watch_done(void *context, const muster_error *error)
{
    struct session *session = context;
    session->stream = NULL;
    if (error != NULL && session_is_final(session, error))
        return;
    /* The scheduler has dropped the events that were asked for, so skip ahead. Only the program
     * misses anything, since heartbeats bring the job's state and the verdicts too. Asking for half
     * of what the scheduler keeps leaves room for events that come meanwhile. */
    if (error != NULL && error->status == MUSTER_OUT_OF_RANGE) {
        session->gone_sequence =
            session->latest_sequence - MIN(session->latest_sequence, LIMIT_RUN_EVENTS / 2);
        session_heartbeat_now(session);
    }
    if (clock_now_ms() - session->stream_started_ms > BACKOFF_LONGEST_MS)
        session->backoff = (struct backoff){0};
    /* After MUSTER_UNAVAILABLE, the channel spaces out the attempts to connect. */
    loop_after(session->stream_timer, error != NULL && error->status == MUSTER_UNAVAILABLE
                                          ? BACKOFF_FIRST_MS
                                          : backoff_next_ms(&session->backoff));
}

void event_stream_on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct session *session = context;
    if (session->is_cut_off)
        return;
    Muster__V1__WatchEventsRequest request = MUSTER__V1__WATCH_EVENTS_REQUEST__INIT;
    request.lease = session->node->lease;
    request.after_sequence = MAX(session->seen_sequence, session->gone_sequence);
    const struct rpc_request_options options = {.deadline_ms = DEADLINE_NEVER,
                                                .received = on_event,
                                                .done = on_watch_done,
                                                .context = session};
    session->stream_started_ms = clock_now_ms();
    session->stream = rpc_request_start(session->node->loop.channel, &method_watch_events,
                                        &request.base, &options);
    if (session->stream == NULL)
        on_watch_done(session, NULL);
}

/* The old stream is left for the scheduler to end, which it does when the new one arrives. If this
 * node closed it, the scheduler would suspect the node of having died. */
void event_stream_follow_connection(struct session *session)
{
    if (session->is_cut_off || !rpc_request_is_left_behind(session->stream))
        return;
    rpc_request_disown(session->stream);
    event_stream_on_timer(-1, 0, session);
}
