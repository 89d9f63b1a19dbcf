/* Fuzzes a link's handshake with the messages that the other side can send once TLS is up. If the
 * input starts with 'd', the code under test is the dialler, and otherwise the acceptor. The rest
 * is a series of messages, separated by '~'. Each gets gRPC's prefix unless it starts with a zero
 * byte. */
#include <arpa/inet.h>
#include <poll.h>

#include "client/link/handshake.h"
#include "common/net/socket.h"
#include "common/net/stream.h"
#include "tests/fuzz/fuzz.h"

static SSL_CTX *tls;
static char fingerprint[FINGERPRINT_DIGITS + 1];
static struct address address = {"127.0.0.1"};
static int listener;
static struct handshake *handshake;
static const struct link_params params = {
    .communicator_key = "secret", .peer_fingerprint = fingerprint, .own_rank = 1};

static void on_hello(void *context UNUSED, const struct hello_info *hello_info)
{
    if (strcmp(hello_info->communicator_key, params.communicator_key) == 0)
        handshake_admit(handshake, &params);
}

static void on_done(void *context UNUSED, enum handshake_outcome outcome, struct link *link,
                    const muster_error *error)
{
    REQUIRE((outcome == HANDSHAKE_LINKED) == (link != NULL));
    if (link == NULL)
        fuzz_check_error(error);
    link_free(link);
}

static struct stream *open_pair(struct event_base *loop, bool is_ours_dialling)
{
    static const struct handshake_callbacks callbacks = {on_hello, on_done};
    int fds[2];
    if (is_ours_dialling) {
        handshake = handshake_dial(loop, tls, &address, &params, &callbacks);
        while ((fds[0] = socket_accept(listener)) < 0)
            event_base_loop(loop, EVLOOP_NONBLOCK);
        /* Closing with a reset leaves no port in TIME_WAIT, which would soon use up all ports. */
        setsockopt(fds[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        socket_send_at_once(fds[0]);
    } else {
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
        handshake = handshake_accept(loop, tls, fds[1], &callbacks);
    }
    struct stream *stream = stream_new(fds[0], tls, is_ours_dialling ? TLS_SERVER : TLS_CLIENT);
    while (stream_handshake(stream) == 0)
        event_base_loop(loop, EVLOOP_NONBLOCK);
    return stream;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (tls == NULL) {
        REQUIRE(tls_context_pinned(&tls, fingerprint, NULL) == MUSTER_OK &&
                socket_listen(&address, &listener, NULL) == MUSTER_OK);
        address = socket_local_address(listener);
    }
    struct event_base *loop = loop_new();
    struct stream *stream = open_pair(loop, size > 0 && data[0] == 'd');
    for (size_t start = 1; start < size;) {
        const uint8_t *end = memchr(data + start, '~', size - start);
        const size_t length = end != NULL ? (size_t)(end - data) - start : size - start;
        uint8_t prefix[5] = {0};
        memcpy(prefix + 1, &(uint32_t){htonl((uint32_t)length)}, 4);
        if (stream_write(stream, prefix, data[start] != 0 ? 5 : 0, data + start, length) < 0)
            break;
        event_base_loop(loop, EVLOOP_NONBLOCK);
        start += length + 1;
    }
    stream_free(stream);
    event_base_loop(loop, EVLOOP_NONBLOCK);
    handshake_free(handshake);
    loop_free(loop);
    return 0;
}
