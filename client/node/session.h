/* A registered node's session with the scheduler, and what the scheduler's news does to the node.
 *
 * News comes in two ways: in the answers to heartbeats (heartbeat.h), and on the event stream
 * (event_stream.h). Both carry the job's state and the verdicts on groups, so either is enough, and
 * the functions here accept the same news twice. session_setup.h starts and stops both. Everything
 * runs on the control thread. */
#pragma once

#include "client/node/node_state.h"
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
    /* The node has failed or been removed, or the job has ended, so heartbeats stop. */
    bool is_over;
    /* No more events can come, so the event stream is not opened again. */
    bool is_cut_off;

    struct event *heartbeat_timer;
    /* The heartbeat that awaits its answer, or NULL. */
    struct rpc_request *heartbeat;
    int64_t sent_ms;
    /* When the first unanswered heartbeat was sent, on the node's clock; or 0. */
    int64_t unanswered_since_ms;
    /* The next heartbeat should follow the current one at once. */
    bool is_heartbeat_due;
    /* The heartbeat went out on a newer connection than the one that has the event stream. */
    bool is_on_new_connection;
    /* Why the scheduler denied the last heartbeat access. Its status is MUSTER_OK if it did not. */
    muster_error denial;

    struct event *stream_timer;
    struct rpc_request *stream;
    struct backoff backoff;
    int64_t stream_started_ms;
    /* The sequence of the last event that was passed to the program. */
    uint64_t seen_sequence;
    /* The scheduler may have dropped the events up to this one, so they are not asked for. */
    uint64_t gone_sequence;
    /* The sequence of the job's newest event, as of the last heartbeat. */
    uint64_t latest_sequence;
    /* A ring of the latest failures of groups, for session_recall_failure. */
    struct group_failure failures[RECENT_FAILURES];
    size_t failure_count;

    /* The probes of probe.h that are under way. */
    struct list probes;
};

/* Sends the next heartbeat now, to hear the scheduler's verdicts sooner. Accepts NULL. */
void session_heartbeat_now(struct session *session);

/* Fails the node with the program's own message, and ends its heartbeats. Accepts NULL. */
void session_fail_own_node(struct session *session, const char *message);

/* Fails the node because its job has failed. `cause` may be NULL. */
void session_fail_with_job(struct session *session, const Muster__V1__Cause *cause);

/* Handles a scheduler that has not answered for the scheduler timeout. `error` is why the last
 * heartbeat failed. */
void session_take_scheduler_timeout(struct session *session, const muster_error *error);

/* Handles an error from the scheduler that ends the lease. Returns false for any other error, after
 * which the request is worth repeating. */
bool session_is_final(struct session *session, const muster_error *error);

/* Applies what a heartbeat's answer says about this node and its job. */
void session_take_node_state(struct session *session,
                             const Muster__V1__HeartbeatResponse *response);

/* Tells a group's observers that it has failed, or with `is_departure` that a member has left. */
void session_take_verdict(struct session *session, uint64_t communicator_id,
                          const Muster__V1__Cause *cause, bool is_departure);

/* Tells a world's observers that it should be formed again at another size. */
void session_take_resize(const struct session *session, uint64_t communicator_id);

/* Gives the recent failure of a communicator, or NULL. News of a failure can overtake the answer
 * that formed the communicator, so a new mesh must ask. Accepts a NULL session. */
const muster_error *session_recall_failure(const struct session *session, uint64_t communicator_id);
