/* Accepts connections on a loop, and rests instead of spinning when descriptors run out. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"

/* The callback owns the descriptor, and must not free the listener. */
typedef void listener_accepted(void *context, int fd);

/* Takes the listening socket, even when it fails. `log` may be NULL. */
struct listener *listener_new(struct event_base *loop, int fd, struct log *log,
                              listener_accepted *accepted, void *context);
void listener_free(struct listener *listener);
