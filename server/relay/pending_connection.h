/* A connection to the relay that has not been joined to another yet. It is sent a challenge, proves
 * its ticket, and then waits for the other side of its meeting. ticket.h explains tickets and
 * meetings, and common/protocol/relay/relay_wire.h has the bytes. Only the relay's thread uses
 * these connections. */
#pragma once

#include "server/relay/relay_state.h"

/* A listener's callback, whose context is the relay. Takes the socket. */
void pending_connection_accept(void *context, int fd);

/* Closes every pending connection of the relay. */
void pending_connections_free(struct relay *relay);
