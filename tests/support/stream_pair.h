/* Two streams that are connected over loopback, for tests of links. */
#pragma once

#include "common/net/stream.h"

/* A send buffer of this size often cuts writes short. */
enum {
    SMALL_SEND_BUFFER = 32 * 1024
};

/* `send_buffer` is the size of the first stream's, or 0 for the kernel's choice. With TLS, the
 * handshake is over on return. */
void stream_pair_new(bool uses_tls, int send_buffer, struct stream *pair[2]);
