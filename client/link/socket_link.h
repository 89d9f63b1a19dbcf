/* A link over TCP, with TLS or in the clear. */
#pragma once

#include "client/link/link.h"
#include "common/net/stream.h"

/* Takes the stream, even when it fails. Returns NULL if memory ran out. */
struct link *socket_link_new(struct stream *stream);
