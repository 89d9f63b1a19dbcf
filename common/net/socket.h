/* Stream sockets: non-blocking, closed on exec and on fork. Close them with descriptor_close. */
#pragma once

#include "common/net/address.h"

/* Returns a socket, or -1 with errno set. */
int socket_new(int family);

/* Returns the accepted socket, or -1 with errno set. */
int socket_accept(int listener);

/* Binds the first free port of the range. No host means every interface; no port, any port.
 * Looks the host up, so it may block. */
muster_status socket_listen(const struct address *address, int *out, muster_error *error);

void socket_send_at_once(int fd);

/* Lets other traffic overtake this socket's, in those queues of this host that honour
 * priorities. */
void socket_mark_as_bulk(int fd);

/* Probes an idle connection now and then, so that a firewall or a NAT does not forget it. */
void socket_keep_alive(int fd);

/* Like socket_keep_alive, but probes often enough to notice soon that the other host has gone. */
void socket_probe_often(int fd);

/* Whether the socket has sent bytes that the other end has not acknowledged, and still may. */
bool socket_is_delivering(int fd);

/* Makes the kernel drop the connection once the other host has not answered for about so long. A
 * process that is merely stopped still answers. */
void socket_expect_answers(int fd, int64_t within_ms);

/* If packets are going unanswered, returns the time since the other host was last heard, including
 * any time that the connection was idle. Otherwise returns 0, as it does for a socket that is not
 * TCP. Unlike with socket_expect_answers, a receiver that merely does not read never counts as
 * silent. */
int64_t socket_unanswered_ms(int fd);

struct address socket_local_address(int fd);
struct address socket_peer_address(int fd);
