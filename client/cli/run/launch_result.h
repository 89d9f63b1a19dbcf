/* How a launch ended: the launcher's last line, and its exit status. */
#pragma once

#include "client/cli/run/ranks.h"

struct launch_result {
    int status;
    char text[1280]; /* Empty if there is nothing to say. */
};

/* Decides how the launch ended. `stop_reason` is why the launcher stopped its ranks, or empty.
 * `stop_signal` is the user's signal if that is what stopped them, or else 0. */
struct launch_result launch_result_decide(struct ranks *ranks, const struct launch *launch,
                                          const struct job_snapshot *snapshot,
                                          const char *stop_reason, int stop_signal);

/* Returns the result of a launch that the user's signal ended. */
struct launch_result launch_result_of_signal(int stop_signal, int status);
