/* How a launch ended: the launcher's last line, and its exit status. */
#pragma once

#include "client/cli/run/ranks.h"

struct verdict {
    int status;
    char text[1280]; /* Empty if there is nothing to say. */
};

/* `trouble` is why the launcher stopped its ranks, or empty. `stop_signal` is the user's signal if
 * that is what stopped them, or else 0. */
struct verdict verdict_reach(struct ranks *ranks, const struct launch *launch,
                             const struct job_news *news, const char *trouble, int stop_signal);

/* For a launch that the user's signal ended. */
struct verdict verdict_of_signal(int stop_signal, int status);
