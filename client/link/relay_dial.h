/* Enters the relay, on a loop, and waits there for the other member. */
#pragma once

#include "common/net/dialer.h"
#include "muster/v1/job.pb-c.h"

struct relay_dial;

/* The relay's address as the scheduler gives it, where no host means the scheduler's. */
muster_status relay_dial_locate(const char *stated, const char *scheduler, struct address *out,
                                muster_error *error);

/* `done` gets a socket whose other end is that member. MUSTER_UNAVAILABLE is worth another try,
 * with a new ticket. The ticket is copied; without one, the visit ends at the relay's greeting.
 * NULL if memory ran out. */
struct relay_dial *relay_dial_new(struct event_base *loop, const struct address *address,
                                  const Muster__V1__RelayTicket *ticket, dialer_done *done,
                                  void *context);

/* Cancels, if it is not done. Accepts NULL. */
void relay_dial_free(struct relay_dial *dial);
