/* The supervisor's event loop. Signals, exits of ranks and answers from the scheduler move a launch
 * through its phases, and the loop ends when no rank runs or will run again. launch.h explains the
 * phases in order. */
#pragma once

#include "client/cli/run/launch_result.h"
#include "client/cli/run/launch_stream.h"
#include "client/cli/run/reporter.h"

enum phase {
    PHASE_WAITING, /* No process has started, since the scheduler has yet to give the ranks. */
    PHASE_RUNNING,
    PHASE_GRACE, /* A rank or the job has failed, and the other ranks get time to notice. */
    /* We ask the scheduler for the first cause, before stopping the ranks adds more failures. */
    PHASE_FETCHING_CAUSE,
    PHASE_STOPPING,  /* We sent SIGTERM. */
    PHASE_SIGNALLED, /* We passed on the user's signal to stop. */
    PHASE_BARRIER,   /* Our ranks have succeeded, and we wait for the attempt's other hosts. */
};

struct supervisor {
    struct launch *launch;
    struct event_base *loop;
    struct event *from_front;
    struct event *from_children;
    struct event *timer;
    int64_t timer_due_ms; /* 0 while the timer is not set. */
    struct event *tick;
    struct output_copier *copier;
    struct job_watch *watch;
    struct launch_stream *stream; /* NULL for `muster doctor`. */
    struct reporter *reporter;
    struct ranks ranks;
    pid_t scheduler;
    int scheduler_restarts;
    enum phase phase;
    int stop_signal;
    bool has_front_died;
    bool is_placed;
    bool is_unneeded;        /* The job succeeded while this host waited for its next attempt. */
    bool has_attempt_failed; /* The scheduler has said that the attempt failed. */
    int64_t suspended_ms;    /* When Ctrl-Z came, or 0. */
    /* Why the ranks could not be started. Its status is 0 if there was no such failure. */
    struct launch_result start_failure;
    char stop_reason[768]; /* Why we stopped the ranks, if none had failed. */
};

/* Prepares the loop, given a supervisor with only `launch` set. Returns 0 if the loop should run,
 * or else the status to exit with. */
int phases_start(struct supervisor *supervisor, int front, muster_error *error);

/* Runs the loop again after the ranks here have succeeded, until the attempt has an outcome. */
void phases_await_other_hosts(struct supervisor *supervisor);

/* Frees everything except the output copier. */
void phases_fini(struct supervisor *supervisor);
