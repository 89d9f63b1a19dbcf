/* The two timers of a run that is forming. At the settle time, a run under `shrink` starts with the
 * nodes that it has. At the join timeout, a run that cannot start fails. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Call this when a node arrives, with its join timeout. The settle time starts again, and the
 * earliest join deadline applies. */
void forming_set_deadlines(struct run *run, int64_t timeout_ms);
