#include "common/net/socket.h"

#include <errno.h>
#include <linux/pkt_sched.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "common/base/descriptor.h"
#include "common/net/interface.h"

enum {
    KEEP_ALIVE_S = 30,
    PROBE_S = 2
};

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

int socket_new(int family)
{
    descriptor_begin();
    return descriptor_end(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int socket_accept(int listener)
{
    descriptor_begin();
    return descriptor_end(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

static int listen_at(const union socket_address *at)
{
    const int fd = socket_new(at->any.sa_family);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (at->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    /* The kernel cuts the backlog down to net.core.somaxconn. */
    if (bind(fd, &at->any, socket_address_size(at)) == 0 && listen(fd, LIMIT_CONNECTIONS) == 0)
        return fd;
    descriptor_close(fd);
    return -1;
}

/* Skips an address that this host lacks, as when it has no IPv6. */
static int listen_at_first(struct socket_addresses *candidates, int port)
{
    int fd = -1;
    for (size_t i = 0; i < candidates->count; i++) {
        socket_address_set_port(&candidates->items[i], port);
        fd = listen_at(&candidates->items[i]);
        if (fd >= 0 || (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL))
            break;
    }
    return fd;
}

muster_status socket_listen(const struct address *address, int *out, muster_error *error)
{
    const struct address_text name = address_format(address);
    struct socket_addresses candidates = {
        .items = {{.ipv6 = {.sin6_family = AF_INET6}}, {.ipv4 = {.sin_family = AF_INET}}},
        .count = 2,
    };
    if (address->host[0] != '\0' && address_resolve(address, &candidates, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_UNAVAILABLE, "listen on %s", name.text);

    int port = MAX(address->port, 0);
    do {
        *out = listen_at_first(&candidates, port);
        if (*out >= 0)
            return MUSTER_OK;
    } while (errno == EADDRINUSE && port++ < address->last_port);

    if (errno == EADDRINUSE && address->last_port > address->port)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "listen on %s: the range of ports is used up", name.text);
    const int failure = errno;
    error_system(error, MUSTER_FAILED_PRECONDITION, failure, "listen on %s", name.text);
    if (failure == EADDRNOTAVAIL)
        interface_append_all(error);
    return MUSTER_FAILED_PRECONDITION;
}

void socket_send_at_once(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

void socket_mark_as_bulk(int fd)
{
    set_option(fd, SOL_SOCKET, SO_PRIORITY, TC_PRIO_BULK);
}

static void probe_every(int fd, int period_s)
{
    /* This is the most probes that the kernel allows, so that the caller decides when to give
     * up. */
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 127);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, period_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_S);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_keep_alive(int fd)
{
    probe_every(fd, KEEP_ALIVE_S);
}

void socket_probe_often(int fd)
{
    int idle_s = 0;
    if (getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, &(socklen_t){sizeof idle_s}) == 0 &&
        idle_s != PROBE_S)
        probe_every(fd, PROBE_S);
}

bool socket_is_delivering(int fd)
{
    struct tcp_info info;
    int unacknowledged = 0;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_state != TCP_CLOSE && ioctl(fd, SIOCOUTQ, &unacknowledged) == 0 &&
           unacknowledged > 0;
}

int64_t socket_unanswered_ms(int fd)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return 0;
    const bool is_retrying = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2;
    return is_retrying ? MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) : 0;
}

void socket_expect_answers(int fd, int64_t within_ms)
{
    const int limit_ms = (int)MIN(within_ms, 3600 * 1000L);
    const int probe_s = MAX(limit_ms / 3000, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, probe_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, probe_s);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, limit_ms);
}

struct address socket_local_address(int fd)
{
    union socket_address at = {.ipv6 = {0}};
    getsockname(fd, &at.any, &(socklen_t){sizeof at});
    return address_of_socket(&at);
}

struct address socket_peer_address(int fd)
{
    union socket_address at = {.ipv6 = {0}};
    getpeername(fd, &at.any, &(socklen_t){sizeof at});
    return address_of_socket(&at);
}
