/* One attempt to connect, on a loop: looks the name up afresh, then tries each address in turn. */
#pragma once

#include "common/net/address.h"
#include "common/net/loop.h"

/* Receives a connected socket, which it then owns, or -1 and the error. os_errno is ECONNREFUSED
 * only if every address refused. The callback runs once, never from within dialer_new, and may free
 * the dialer. */
typedef void dialer_done(void *context, int fd, const muster_error *error);

/* Starts connecting. Returns NULL if memory ran out. */
struct dialer *dialer_new(struct event_base *loop, const struct address *address, dialer_done *done,
                          void *context);

/* Shortens the wait for each address. Call it before the loop runs again. */
void dialer_set_timeout(struct dialer *dialer, int64_t connect_ms);

/* Frees the dialer, and cancels the attempt if it has not finished. */
void dialer_free(struct dialer *dialer);
