/* Copying bytes between two connections that the relay has joined. Bytes are removed from one
 * socket only once the other has taken them. So a link has no buffer here, and a slow receiver
 * slows its sender as it would on a direct link. Only the relay's thread uses pipes. */
#pragma once

#include "server/relay/relay_state.h"

/* Starts copying in both directions. Takes the sockets, even when it fails. */
void pipe_open(struct relay *relay, const int fds[2]);

/* Closes every pipe of the relay. */
void pipes_free(struct relay *relay);
