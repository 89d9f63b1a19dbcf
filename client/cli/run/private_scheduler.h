/* The scheduler that `muster run` starts for itself when it is given none. */
#pragma once

#include "client/cli/run/launch.h"

/* Starts the private scheduler, and points the launch's settings at it. */
muster_status private_scheduler_start(struct launch *launch, pid_t *pid, muster_error *error);

/* Whether the private scheduler stores its state, as it does under the failure policies that
 * survive the loss of a rank. */
bool private_scheduler_keeps_state(const struct launch *launch);

/* Restarts a private scheduler that keeps its state, at the address that it had. */
muster_status private_scheduler_restart(const struct launch *launch, pid_t *pid,
                                        muster_error *error);
