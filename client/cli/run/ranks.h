/* This host's processes of the job. */
#pragma once

#include <sched.h>

#include "client/cli/run/job_watch.h"
#include "client/cli/run/signal_forwarding.h"

struct rank {
    pid_t pid; /* 0 unless the rank is running. */
    int wait_status;
    /* 1 for the first rank to fail, 2 for the second, and so on. 0 if the rank has not failed, or
     * was stopped by us. */
    int failure_order;
    int64_t ended_ns;
    int restarts;
    int output; /* The rank's standard output, kept open for a restart; or -1. */
    int errors;
    struct forwarding forwarding;
    cpu_set_t cores;   /* Empty if the rank is not bound. */
    bool is_undecided; /* The rank has failed, and what that means for the job is not known yet. */
    bool is_lost;      /* The job goes on without this rank. */
    bool is_too_late;  /* The run ended without this process. */
    bool has_finished; /* The scheduler has seen the rank finish. */
    bool is_accounted_for; /* The rank exited with 0, and recovery has dealt with that. */
};

struct ranks {
    struct rank *items;
    int count;
    int running;
    int failures;
};

muster_status ranks_start(struct ranks *ranks, const struct launch *launch,
                          struct output_copier *copier, muster_error *error);

/* Starts a local rank again, to join the run `run_id`, which may be empty. */
muster_status ranks_restart(struct ranks *ranks, const struct launch *launch, int local,
                            const char *run_id, muster_error *error);

/* Closes the ranks' output descriptors. Call it once there will be no more restarts. */
void ranks_close_outputs(struct ranks *ranks);

/* Signals one rank's whole process group, and the process that holds the rank if that process has
 * left the group. */
void ranks_signal_one(const struct ranks *ranks, int local, int signal);
void ranks_signal(const struct ranks *ranks, int signal);

/* Passes on a signal from the user, or the SIGTERM that follows a failure. signal_forwarding.h says
 * which processes get it. */
void ranks_pass_signal(struct ranks *ranks, const struct launch *launch, int signal);

/* Call this about every 100 ms once a signal to stop has been passed on. */
void ranks_tick(struct ranks *ranks, const struct launch *launch);

/* True if a debugger has stopped the process that holds the rank. */
bool ranks_is_in_debugger(const struct ranks *ranks, const struct launch *launch, int local);

/* Records that a child has ended, and ignores one that is not a rank. If a wrapper ends while the
 * program that it started is handling a signal, the rank goes on running, with that program as its
 * process. */
void ranks_note_end(struct ranks *ranks, pid_t pid, int wait_status, bool was_stopped_by_us);

/* Returns the local rank that failed first, or -1. The order of exits can mislead, since ranks that
 * fail because of a slowly exiting one may be gone before it. So the scheduler's answer counts
 * where there is one. */
int ranks_find_first_failure(const struct ranks *ranks, const struct job_snapshot *snapshot);
