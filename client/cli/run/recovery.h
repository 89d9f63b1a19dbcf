/* What the launcher does about ranks that end or fall silent, under each failure policy. */
#pragma once

#include "client/cli/run/ranks.h"

enum recovery_action {
    RECOVERY_CONTINUE,
    /* The job has failed or cannot go on, or needs none of the ranks that still run. */
    RECOVERY_STOP,
    RECOVERY_DONE, /* No rank runs, and none will again. */
};

/* Call this after each poll of the scheduler, answered or not. It restarts the ranks that should be
 * restarted, and prints what became of the others. `stop_reason` gets the reason if the job cannot
 * go on. */
enum recovery_action recovery_review(struct ranks *ranks, const struct launch *launch,
                                     struct output_copier *copier,
                                     const struct job_snapshot *snapshot, char *stop_reason,
                                     size_t capacity);

/* Call this at the end. If the job has survived the loss of ranks, they no longer count as failures
 * of the launch. */
void recovery_clear_survived_failures(struct ranks *ranks, const struct job_snapshot *snapshot);
