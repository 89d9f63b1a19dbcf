#include "client/cli/run/placement.h"

#include <errno.h>
#include <muster/node.h>
#include <stdlib.h>

#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/socket.h"

/* Finds a free port and releases it again, since it is rank 0's program that may want to listen on
 * it. */
static muster_status find_free_port(int *port, muster_error *error)
{
    const struct sockaddr_in any = {.sin_family = AF_INET};
    const int fd = socket_new(AF_INET);
    const bool is_bound = fd >= 0 && bind(fd, (const struct sockaddr *)&any, sizeof any) == 0;
    const int failure = errno;
    if (is_bound)
        *port = socket_local_address(fd).port;
    descriptor_close(fd);
    return is_bound ? MUSTER_OK
                    : error_system(error, MUSTER_RESOURCE_EXHAUSTED, failure,
                                   "find a free port for MASTER_PORT");
}

muster_status placement_new(const struct launch *launch, struct placement **out,
                            muster_error *error)
{
    const struct settings *settings = &launch->settings;
    int port = launch->master_port;
    const muster_status status = port == 0 ? find_free_port(&port, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    struct placement *placement =
        calloc(1, sizeof *placement + (size_t)launch->count * sizeof placement->ranks[0]);
    if (placement == NULL)
        return error_no_memory(error);

    const bool starts_servers = settings_number(settings, SETTING_ROLE) == MUSTER_ROLE_SERVER;
    placement->world_size =
        (int)settings_number(settings, starts_servers ? SETTING_SERVERS : SETTING_WORKERS);
    placement->group_world_size = 1;
    TEXT_COPY(placement->master_address,
              launch->master_address != NULL ? launch->master_address : "127.0.0.1");
    placement->master_port = port;
    for (int local = 0; local < launch->count; local++)
        placement->ranks[local] = local;
    *out = placement;
    return MUSTER_OK;
}
