/* What handshakes alone cost: one process accepts and another dials, with the same certificates and
 * ciphers as a scheduler and its nodes, and no HTTP/2. Connections stay open, as nodes' do.
 *
 * Usage: handshakes CERTS_DIR COUNT. It prints the milliseconds until the acceptor has done all. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/net/listener.h"
#include "common/net/socket.h"
#include "common/net/stream.h"
#include "common/trust/credentials.h"
#include "tests/support/unit.h"

enum {
    IN_FLIGHT = 64 /* Enough that neither side waits for the other. */
};

static struct event_base *loop;
static struct credentials *credentials;
static struct socket_addresses acceptor;
static int64_t unstarted;
static int64_t unfinished;

static void dial(void);

static void on_ready(int fd, short events UNUSED, void *stream)
{
    const int result = stream_handshake(stream);
    REQUIRE(result >= 0);
    if (result == 0)
        REQUIRE(event_base_once(loop, fd, EV_READ, on_ready, stream, NULL) == 0);
    else if (--unfinished == 0)
        event_base_loopbreak(loop);
    else
        dial();
}

static void shake(int fd, short when)
{
    struct stream *stream = stream_new(fd, credentials->context, credentials->source.side);
    REQUIRE(stream != NULL && event_base_once(loop, fd, when, on_ready, stream, NULL) == 0);
    REQUIRE(credentials->source.side == TLS_SERVER || tls_expect_name(stream->ssl, "127.0.0.1"));
}

static void dial(void)
{
    if (unstarted == 0)
        return;
    unstarted--;
    const int fd = socket_new(AF_INET);
    REQUIRE(fd >= 0);
    socket_send_at_once(fd);
    REQUIRE(connect(fd, &acceptor.items[0].any, socket_address_size(&acceptor.items[0])) == 0 ||
            errno == EINPROGRESS);
    shake(fd, EV_WRITE);
}

static void on_accepted(void *context UNUSED, int fd)
{
    shake(fd, EV_READ);
}

static void prepare(const char *certs, enum tls_side side)
{
    struct credentials_source source = {.side = side, .daemon = IDENTITY_SCHEDULER};
    TEXT_COPY(source.directory, path_join(certs, side == TLS_SERVER ? "scheduler" : "node").text);
    loop = loop_new();
    REQUIRE(loop != NULL && credentials_load(&source, &credentials, NULL) == MUSTER_OK);
}

int main(int argc, char **argv)
{
    struct rlimit files;
    int fd;
    REQUIRE(argc == 3 &&
            parse_integer(argv[2], 1, LIMIT_CONNECTIONS, &unfinished, NULL) == MUSTER_OK);
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    REQUIRE(socket_listen(&(struct address){"127.0.0.1"}, &fd, NULL) == MUSTER_OK);
    const struct address address = socket_local_address(fd);
    REQUIRE(address_resolve(&address, &acceptor, NULL) == MUSTER_OK);

    const pid_t dialler = fork();
    REQUIRE(dialler >= 0);
    prepare(argv[1], dialler == 0 ? TLS_CLIENT : TLS_SERVER);
    const int64_t started_ms = clock_now_ms();
    unstarted = dialler == 0 ? unfinished : 0;
    for (int i = 0; i < IN_FLIGHT; i++)
        dial();
    REQUIRE(dialler == 0 || listener_new(loop, fd, IN_FLIGHT, NULL, on_accepted, NULL) != NULL);
    event_base_dispatch(loop);
    if (dialler == 0)
        _exit(EXIT_SUCCESS);
    printf("%" PRId64 "\n", clock_now_ms() - started_ms);
    fflush(stdout);
    _exit(waitpid(dialler, NULL, 0) == dialler ? EXIT_SUCCESS : EXIT_FAILURE);
}
