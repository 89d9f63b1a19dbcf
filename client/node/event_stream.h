/* A node's stream of events from the scheduler, on the control thread.
 *
 * Numbered events go to the program's event queue. The stream also brings news for the library
 * itself: ranks, failures of groups, requests to probe a node, and peers' signals. When the stream
 * ends, it is opened again from the last event seen. The scheduler takes a closed stream as a sign
 * that the node may have died. */
#pragma once

#include "client/node/session.h"

/* The callback of session->stream_timer, which opens the stream. Its context is the session. */
void event_stream_on_timer(int fd, short events, void *context);

/* Moves the event stream to the channel's current connection, if it is on an older one. */
void event_stream_follow_connection(struct session *session);
