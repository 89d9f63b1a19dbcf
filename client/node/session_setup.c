#include "client/node/session_setup.h"

#include <stdlib.h>

#include "client/node/control.h"
#include "client/node/event_stream.h"
#include "client/node/heartbeat.h"
#include "client/node/node_clock.h"
#include "client/node/node_state.h"
#include "client/node/probe.h"
#include "client/node/session.h"
#include "common/net/loop.h"
#include "common/rpc/channel.h"

struct session *session_new(muster_node *node, uint64_t prior_events, bool is_forming)
{
    struct session *session = calloc(1, sizeof *session);
    if (session == NULL)
        return NULL;
    session->node = node;
    session->seen_sequence = prior_events;
    node_clock_set_period(node, node->heartbeat_ms);
    session->heartbeat_timer =
        evtimer_new(control_loop(node->control), heartbeat_on_timer, session);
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
    node_clock_set_suspended(session->node, false);
    rpc_request_cancel(session->heartbeat);
    rpc_request_cancel(session->stream);
    loop_event_free(session->heartbeat_timer);
    loop_event_free(session->stream_timer);
    probe_stop_all(&session->probes);
    free(session);
}
