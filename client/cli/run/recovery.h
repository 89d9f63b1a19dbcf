/* What the launcher does about ranks that end or fall silent, under each failure policy. */
#pragma once

#include "client/cli/run/ranks.h"

enum outlook {
    OUTLOOK_GO_ON,
    OUTLOOK_STOP, /* The job has failed or cannot go on, or needs none of those that still run. */
    OUTLOOK_OVER, /* No rank runs, and none will again. */
};

/* After each answer from the scheduler, or its absence: restarts what should be, and says what
 * became of the rest. `trouble` gets the reason, if the job cannot go on. */
enum outlook recovery_review(struct ranks *ranks, const struct launch *launch, struct relay *relay,
                             const struct job_news *news, char *trouble, size_t capacity);

/* At the end: if the job has got over them, lost ranks are no failure of the launch. */
void recovery_forgive(struct ranks *ranks, const struct job_news *news);
