/* A registered node's heartbeats and event stream. All of it runs on the control thread. */
#pragma once

#include "client/node/node.h"

/* It reads the events after so many. In a job that is forming, one of those will bring the node's
 * rank, so the first heartbeat can wait. NULL if memory ran out. */
struct session *session_new(muster_node *node, uint64_t prior_events, bool is_forming);
void session_free(struct session *session);

/* Sends the next heartbeat now, to hear the scheduler's verdicts sooner. Accepts NULL. */
void session_heartbeat_now(struct session *session);

/* Fails the node with its own words, and ends its heartbeats. Accepts NULL. */
void session_fail_own_node(struct session *session, const char *message);

/* The news that a communicator has failed can overtake the answer that formed it. This gives such
 * news, or NULL. Accepts a NULL session. */
const muster_error *session_recall_failure(const struct session *session, uint64_t communicator_id);
