/* Two streams that are connected over loopback, for tests of links. */
#pragma once

#include "common/net/stream.h"

/* The first stream has a small send buffer, so that its writes are often cut short. With TLS, the
 * handshake is over on return. */
void stream_pair_new(bool uses_tls, struct stream *pair[2]);
