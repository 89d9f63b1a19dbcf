/* The ranks that this launcher's processes have in the job. The processes learn them from
 * environment variables. */
#pragma once

#include "client/cli/run/launch.h"

struct placement {
    int world_size;
    int group_rank; /* This launcher's number among the job's launchers. */
    int group_world_size;
    char master_address[LIMIT_HOST_BYTES + 1];
    int master_port;
    int ranks[]; /* By local rank. A spare's is at least the world's size. */
};

/* Places the processes as if this launcher were the job's first, with this host as the master.
 * Release the result with free(). */
muster_status placement_new(const struct launch *launch, struct placement **out,
                            muster_error *error);
