/* Starting and stopping a session's heartbeats and event stream, on the control thread. */
#pragma once

#include <muster/node.h>

#include <stdbool.h>

/* Starts a session that reads the events after the first `prior_events`. In a job that is still
 * forming, an event will bring the node's rank, so the first heartbeat can wait. Returns NULL if
 * memory ran out. */
struct session *session_new(muster_node *node, uint64_t prior_events, bool is_forming);

/* Cancels the session's requests and frees it. Accepts NULL. */
void session_free(struct session *session);
