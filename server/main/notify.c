#include "server/main/notify.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

muster_status notify_manager(const char *state, muster_error *error)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (name == NULL || name[0] == '\0')
        return MUSTER_OK;
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    const size_t size = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || size >= sizeof to.sun_path)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "NOTIFY_SOCKET is \"%.120s\", which is not the name of a Unix socket",
                         name);
    memcpy(to.sun_path, name, size);
    if (name[0] == '@')
        to.sun_path[0] = '\0';

    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    muster_status status = MUSTER_OK;
    if (fd < 0 || sendto(fd, state, strlen(state), MSG_NOSIGNAL, (const struct sockaddr *)&to,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) < 0)
        status = error_system(error, MUSTER_UNAVAILABLE, errno, "send %s to NOTIFY_SOCKET %s",
                              state, name);
    if (fd >= 0)
        close(fd);
    return status;
}
