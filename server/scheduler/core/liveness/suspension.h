/* Holding a run's deadlines while some of its processes are stopped, by Ctrl-Z or a debugger.
 *
 * A launcher renews the suspension every second, each time for a few seconds ahead, so a launcher
 * that is killed does not hold the run for long. Every deadline of the run moves by exactly as much
 * as the end of the suspension does: later with each renewal, and earlier again when the processes
 * resume. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Returns whether the run's timeouts are held because one of its processes is stopped. */
bool run_is_suspended(const struct run *run);

/* Returns when a wait of this length ends. It starts now, or when a suspended run resumes. */
int64_t run_deadline_ms(const struct run *run, int64_t timeout_ms);

/* Sets until when the run counts as suspended, and moves its deadlines to match. */
void suspension_set(struct run *run, int64_t until_ms);
