/* Connects to the relay, on an event loop, and waits there for the other member.
 * common/protocol/relay has the protocol. */
#pragma once

#include "common/net/dialer.h"
#include "muster/v1/job.pb-c.h"

struct relay_dial;

/* Parses the relay's address as the scheduler gave it. An address without a host means the
 * scheduler's host. */
muster_status relay_dial_locate(const char *stated, const char *scheduler, struct address *out,
                                muster_error *error);

/* Starts the dial. `done` gets a socket whose other end is the other member, or an error;
 * MUSTER_UNAVAILABLE is worth another try with a new ticket. The ticket is copied. With a NULL
 * ticket, the dial succeeds at the relay's greeting, which only shows that it can be reached.
 * Returns NULL if memory ran out. */
struct relay_dial *relay_dial_new(struct event_base *loop, const struct address *address,
                                  const Muster__V1__RelayTicket *ticket, dialer_done *done,
                                  void *context);

/* Cancels the dial if it is not done. Accepts NULL. */
void relay_dial_free(struct relay_dial *dial);
