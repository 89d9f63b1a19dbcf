/* Accepts connections on a loop, and pauses instead of spinning when descriptors run out. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"

/* The callback owns the descriptor, and must not free the listener. */
typedef void listener_accepted(void *context, int fd);

enum {
    LISTENER_FEW = 8 /* A burst small enough that handshakes cannot starve the rest of the loop. */
};

/* Takes ownership of the listening socket, even on failure. Accepts up to `burst` connections in
 * one turn of the loop. `log` may be NULL. */
struct listener *listener_new(struct event_base *loop, int fd, int burst, struct log *log,
                              listener_accepted *accepted, void *context);
void listener_free(struct listener *listener);
