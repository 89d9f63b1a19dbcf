#include "client/node/session.h"

#include <stdlib.h>
#include <string.h>

#include "client/node/control.h"
#include "client/node/event_queue.h"
#include "client/node/group_observer.h"
#include "client/node/node.h"
#include "client/node/node_clock.h"
#include "common/base/text.h"
#include "common/net/loop.h"
#include "common/protocol/scheduler/methods.h"

/* Fails the node, unless it has failed already. `node_id` names the node that is the cause. */
static void fail(struct session *session, const muster_error *error, const char *node_id,
                 bool ends_meshes)
{
    muster_node *node = session->node;
    session->is_over = true;
    if (node->shared.has_failed)
        return;
    node->shared.failure = *error;
    if (error->reason == MUSTER_REASON_EVICTED && session->denial.status != MUSTER_OK)
        error_append(&node->shared.failure, "; its last heartbeat was refused: %s",
                     session->denial.message);
    node->shared.failure_ends_meshes = ends_meshes;
    TEXT_COPY(node->shared.failure_node_id, node_id);
    control_raise(node->control, &node->shared.has_failed);
    LIST_EACH (struct group_observer, observer, &node->loop.observers, in_node)
        observer->ops->on_node_failure(observer);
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
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, session->node->shared.rank,
                "this node has failed: %s", message);
    fail(session, &error, session->node->id, true);
}

static void tell_of_removal(struct session *session, const char *message)
{
    if (!atomic_exchange(&session->node->shared.has_heard_of_removal, true))
        event_queue_add_own(session->node->events, MUSTER_EVENT_REMOVED, message);
}

/* A removed node's communicators stay open, because others may still need what it has sent. */
static void take_removal(struct session *session, const muster_error *error)
{
    muster_node *node = session->node;
    session->is_over = true;
    if (node->shared.is_removed)
        return;
    tell_of_removal(session, error->message);
    node->shared.removal = *error;
    control_raise(node->control, &node->shared.is_removed);
    control_raise(node->control, &node->shared.is_placed);
}

static void lose_scheduler(struct session *session, const muster_error *error)
{
    if (!atomic_exchange(&session->node->shared.is_scheduler_lost, true))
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
        /* The communicators stay open: their members can still reach each other, and collectives
         * need nothing else. */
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

void session_take_verdict(struct session *session, uint64_t communicator_id,
                          const Muster__V1__Cause *cause, bool is_departure)
{
    muster_error error;
    error_of_cause(&error, cause);
    if (!is_departure)
        session->failures[session->failure_count++ % RECENT_FAILURES] =
            (struct group_failure){communicator_id, error};
    LIST_EACH (struct group_observer, observer, &session->node->loop.observers, in_node) {
        if (observer->communicator_id == communicator_id)
            observer->ops->on_verdict(observer, &error, is_departure);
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
    LIST_EACH (struct group_observer, observer, &session->node->loop.observers, in_node) {
        if (observer->communicator_id == communicator_id)
            observer->ops->on_resize_due(observer);
    }
}

void session_take_node_state(struct session *session, const Muster__V1__HeartbeatResponse *response)
{
    muster_node *node = session->node;
    muster_error removal;
    node->shared.is_spare = response->node_state == MUSTER__V1__NODE_STATE__NODE_STATE_SPARE;
    if (response->removal != NULL) {
        error_of_cause(&removal, response->removal);
        take_removal(session, &removal);
    } else if (response->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED) {
        session_fail_with_job(session, response->first_cause);
    } else if (response->node_state == MUSTER__V1__NODE_STATE__NODE_STATE_LEAVING) {
        tell_of_removal(session, "the job was scaled in, and this node should finish");
        control_raise(node->control, &node->shared.is_placed);
    } else if (response->rank >= 0) {
        node_take_rank(node, response->rank, response->epoch);
    }
}

/* Only the policy `abort` fails the node. Under the others the job can outlast the outage, so the
 * node goes on trying. */
void session_take_scheduler_timeout(struct session *session, const muster_error *error)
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

void session_heartbeat_now(struct session *session)
{
    if (session == NULL)
        return;
    session->is_heartbeat_due = true;
    if (session->heartbeat == NULL)
        loop_soon(session->heartbeat_timer);
}
