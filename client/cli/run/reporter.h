/* Tells the scheduler what only the launcher can see: how each process ended, and which ones are
 * stopped by Ctrl-Z or a debugger. It also reports now and then that the launcher is alive. */
#pragma once

#include "client/cli/run/ranks.h"
#include "common/rpc/channel.h"

/* All of the arguments must outlive the reporter. NULL if memory ran out. */
struct reporter *reporter_new(struct event_base *loop, struct rpc_channel *channel,
                              const struct launch *launch, const struct ranks *ranks);

/* Accepts NULL. */
void reporter_free(struct reporter *reporter);

/* Records that the process of this local rank has ended. */
void reporter_note_exit(struct reporter *reporter, int local, pid_t pid, int wait_status,
                        bool was_told_to_stop);
void reporter_set_suspended(struct reporter *reporter, bool is_suspended);

/* Reports that the processes have been told to stop, so that a new launch waits for the job's next
 * run. */
void reporter_note_stopping(struct reporter *reporter);

/* Reports that all processes have succeeded, and that the launcher waits for the others of its
 * attempt. */
void reporter_note_success(struct reporter *reporter);

/* Reports every exit again, for a scheduler that may have forgotten them. */
void reporter_repeat(struct reporter *reporter);

/* Calls `done` once the scheduler has heard of every exit so far, or a report has failed. */
void reporter_flush(struct reporter *reporter, void (*done)(void *context), void *context);

/* Says that no process is left, and runs the loop until the scheduler has heard that, or for at
 * most LIMIT_EXIT_REPORT_MS. Ranks that still count as running are reported as killed. */
void reporter_finish(struct reporter *reporter);
