/* One attempt to connect, on a loop: looks the name up afresh, then tries each address in turn. */
#pragma once

#include "common/net/address.h"
#include "common/net/loop.h"

/* Gets a connected socket to own, or -1 and why. os_errno is ECONNREFUSED only if every address
 * refused. It runs once, never from within dialer_new, and may free the dialer. */
typedef void dialer_done(void *context, int fd, const muster_error *error);

/* NULL if memory ran out. */
struct dialer *dialer_new(struct event_base *loop, const struct address *address, dialer_done *done,
                          void *context);

/* Shortens the wait for each address. Call it before the loop runs again. */
void dialer_hasten(struct dialer *dialer, int64_t connect_ms);

/* Cancels, if it is not done. */
void dialer_free(struct dialer *dialer);
