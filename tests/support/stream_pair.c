#include "tests/support/stream_pair.h"

#include <poll.h>

#include "common/base/descriptor.h"
#include "common/net/socket.h"
#include "tests/support/unit.h"

static void connect_pair(int send_buffer, int fds[2])
{
    int listener;
    struct socket_addresses to;
    REQUIRE(socket_listen(&(struct address){"127.0.0.1"}, &listener, NULL) == MUSTER_OK);
    const struct address address = socket_local_address(listener);
    REQUIRE(address_resolve(&address, &to, NULL) == MUSTER_OK);
    fds[0] = socket_new(AF_INET);
    if (send_buffer > 0)
        setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof send_buffer);
    socket_send_at_once(fds[0]);
    (void)connect(fds[0], &to.items[0].any, socket_address_size(&to.items[0]));
    REQUIRE(poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1) == 1);
    fds[1] = socket_accept(listener);
    descriptor_close(listener);
}

void stream_pair_new(bool uses_tls, int send_buffer, struct stream *pair[2])
{
    int fds[2];
    SSL_CTX *tls = NULL;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    connect_pair(send_buffer, fds);
    REQUIRE(!uses_tls || tls_context_pinned(&tls, fingerprint, NULL) == MUSTER_OK);
    pair[0] = stream_new(fds[0], tls, TLS_CLIENT);
    pair[1] = stream_new(fds[1], tls, TLS_SERVER);
    for (int done = 0; done != 2;) {
        done = stream_handshake(pair[0]);
        done += stream_handshake(pair[1]);
        REQUIRE(done >= 0);
    }
    SSL_CTX_free(tls);
}
