/* A registered node's heartbeats and event stream. All of it runs on the control thread. */
#pragma once

#include "client/node/node.h"

/* NULL if memory ran out. */
struct session *session_new(muster_node *node);
void session_free(struct session *session);

/* Sends the next heartbeat now, to hear the scheduler's verdicts sooner. Accepts NULL. */
void session_hurry(struct session *session);
