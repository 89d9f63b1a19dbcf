/* A node's heartbeats, on the control thread.
 *
 * A heartbeat keeps the node's lease alive, and lists the calls that its groups have long been
 * waiting in. From those the scheduler works out who holds a group up. The answer brings the node's
 * rank and state, the scheduler's verdicts on groups, and its questions about earlier calls. Only
 * one heartbeat is outstanding at a time. */
#pragma once

/* The callback of session->heartbeat_timer. Its context is the session. */
void heartbeat_on_timer(int fd, short events, void *context);
