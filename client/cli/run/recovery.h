/* What the launcher does about ranks that end or fall silent, under each failure policy. */
#pragma once

#include "client/cli/run/ranks.h"

enum recovery_action {
    RECOVERY_CONTINUE,
    RECOVERY_STOP, /* The job has failed or cannot go on, or needs none of those that still run. */
    RECOVERY_DONE, /* No rank runs, and none will again. */
};

/* After each answer from the scheduler, or its absence: restarts what should be, and says what
 * became of the rest. `trouble` gets the reason, if the job cannot go on. */
enum recovery_action recovery_review(struct ranks *ranks, const struct launch *launch,
                                     struct output_copier *copier,
                                     const struct job_snapshot *snapshot, char *stop_reason,
                                     size_t capacity);

/* At the end: if the job has got over them, lost ranks are no failure of the launch. */
void recovery_clear_survived_failures(struct ranks *ranks, const struct job_snapshot *snapshot);
