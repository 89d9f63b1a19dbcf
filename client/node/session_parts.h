/* What the heartbeats and the event stream share. */
#pragma once

#include "client/node/session.h"
#include "common/net/backoff.h"

enum {
    RECENT_FAILURES = 8
};

struct group_failure {
    uint64_t communicator_id;
    muster_error error;
};

struct session {
    muster_node *node;
    bool is_over;    /* There is no more need for heartbeats, */
    bool is_cut_off; /* nor any hope of events. */

    struct event *heartbeat_timer;
    struct rpc_request *heartbeat;
    int64_t sent_ms;
    int64_t unanswered_since_ms; /* On the node's clock; 0 while the scheduler answers. */
    bool is_heartbeat_due;
    bool is_on_new_connection; /* The heartbeat is, and the event stream is not. */
    muster_error denial;       /* Of the last heartbeat, or OK. */

    struct event *stream_timer;
    struct rpc_request *stream;
    struct backoff backoff;
    int64_t stream_started_ms;
    uint64_t seen_sequence;
    uint64_t gone_sequence;   /* Events up to this one are not worth asking for. */
    uint64_t latest_sequence; /* As the last heartbeat had it. */
    struct group_failure failures[RECENT_FAILURES];
    size_t failure_count;

    struct list probes;
};

/* session.c */
void session_fail_with_job(struct session *session, const Muster__V1__Cause *cause);

/* Handles the refusals that end a lease, and says whether this was one. */
bool session_is_final(struct session *session, const muster_error *error);
void session_take_verdict(struct session *session, uint64_t communicator_id,
                          const Muster__V1__Cause *cause, bool is_departure);
void session_take_resize(const struct session *session, uint64_t communicator_id);

/* watch.c: the callback of `rewatch`. */
void event_stream_on_timer(int fd, short events, void *context);

/* Takes the event stream to the channel's current connection, if it is on another. */
void event_stream_follow_connection(struct session *session);
