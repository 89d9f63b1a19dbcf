/* A link over TCP, with TLS or in the clear. */
#pragma once

#include "client/link/link.h"
#include "common/net/stream.h"

/* Takes the stream, even when it fails. Returns NULL if memory ran out. */
struct link *socket_link_new(struct stream *stream);

/* The functions below let a striped link use a socket link as one of its stripes. */

/* Like `receive`, but always straight into the caller's memory. */
ssize_t socket_link_read(struct link *link, void *data, size_t size);

/* Whether the link holds bytes that it has read from its socket, where poll does not see them. */
bool socket_link_has_input(struct link *link);

/* Whether all that `send` has taken has been written to the socket. */
bool socket_link_is_flushed(struct link *link);
