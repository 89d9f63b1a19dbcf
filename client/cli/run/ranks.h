/* This host's processes of the job. */
#pragma once

#include "client/cli/run/job_watch.h"

struct rank {
    pid_t pid; /* 0 unless it is running. */
    int wait_status;
    int failure_order; /* From 1, among those that failed before we stopped them; else 0. */
};

struct ranks {
    struct rank *items;
    int count;
    int running;
    int failures;
};

muster_status ranks_start(struct ranks *ranks, const struct launch *launch, struct relay *relay,
                          muster_error *error);

/* Each rank's whole process group. */
void ranks_signal(const struct ranks *ranks, int signal);

/* Does nothing for a process that is no rank. */
void ranks_note_end(struct ranks *ranks, pid_t pid, int wait_status, bool was_stopped_by_us);

/* The local rank that failed first, or -1. The order of exits can mislead: the victims of a slow
 * exit may be gone before it. So the scheduler's word counts where there is one. */
int ranks_find_culprit(const struct ranks *ranks, const struct job_news *news);
