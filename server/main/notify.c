#include "server/main/notify.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

/* How long to wait for room in the manager's queue. Every service shares that queue, which can be
 * full while a host boots. If READY=1 were dropped then, the manager would kill a healthy daemon
 * for being slow to start. */
enum {
    SEND_S = 2
};

static bool send_datagram(int fd, const char *text, const struct sockaddr_un *to, size_t name_size)
{
    const struct timeval timeout = {.tv_sec = SEND_S};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0)
        return false;
    ssize_t sent;
    do {
        sent = sendto(fd, text, strlen(text), MSG_NOSIGNAL, (const struct sockaddr *)to,
                      (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name_size));
    } while (sent < 0 && errno == EINTR);
    return sent >= 0;
}

muster_status notify_manager(const char *state, muster_error *error)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (name == NULL || name[0] == '\0')
        return MUSTER_OK;
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    const size_t size = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || size >= sizeof to.sun_path)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "NOTIFY_SOCKET is \"%.120s\": the name of a Unix socket starts with / or "
                         "@, and has at most %zu bytes",
                         name, sizeof to.sun_path - 1);
    memcpy(to.sun_path, name, size);
    if (name[0] == '@')
        to.sun_path[0] = '\0';

    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const int failure = fd >= 0 && send_datagram(fd, state, &to, size) ? 0 : errno;
    if (fd >= 0)
        close(fd);
    if (failure == EAGAIN)
        return error_set(error, MUSTER_DEADLINE_EXCEEDED,
                         "send %s to NOTIFY_SOCKET %s: its queue stayed full for %d s", state, name,
                         SEND_S);
    return failure == 0 ? MUSTER_OK
                        : error_system(error, MUSTER_UNAVAILABLE, failure,
                                       "send %s to NOTIFY_SOCKET %s", state, name);
}
