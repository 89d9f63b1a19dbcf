/* Sets up a rank's environment. These functions change the supervisor's own environment, which the
 * next process that it starts inherits. They return false if memory ran out. */
#pragma once

#include "client/cli/run/launch.h"

/* Sets the variables that are the same for all of this launcher's ranks. */
bool variables_export_shared(const struct launch *launch);

/* Sets the variables of one local rank, which has been restarted that many times. */
bool variables_export_rank(const struct launch *launch, int local, int restarts);
