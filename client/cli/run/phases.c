#include "client/cli/run/phases.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/run/children.h"
#include "client/cli/run/private_scheduler.h"
#include "client/cli/run/recovery.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/config/flags.h"

enum {
    /* After a failure, the other ranks get this long to notice it and print their own errors. */
    GRACE_MS = 2000,
    TICK_MS = 100,
    EXIT_BARRIER_MS = 300000 /* As under torchrun. */
};

/* Sets the current phase's timer. Time in which the launcher is suspended does not count. */
static void set_timer(struct supervisor *supervisor, int64_t delay_ms)
{
    const bool is_suspended = supervisor->suspended_ms != 0;
    supervisor->timer_due_ms =
        (is_suspended ? supervisor->suspended_ms : clock_now_ms()) + delay_ms;
    if (!is_suspended)
        loop_after(supervisor->timer, delay_ms);
}

static void on_tick(int fd UNUSED, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    if (supervisor->suspended_ms == 0)
        ranks_tick(&supervisor->ranks, supervisor->launch);
    loop_after(supervisor->tick, TICK_MS);
}

static void ask_ranks_to_stop(struct supervisor *supervisor, int signal)
{
    ranks_pass_signal(&supervisor->ranks, supervisor->launch, signal);
    ranks_signal(&supervisor->ranks, SIGCONT);
    reporter_note_stopping(supervisor->reporter);
    loop_after(supervisor->tick, TICK_MS);
}

static void stop_others(void *context)
{
    struct supervisor *supervisor = context;
    if (supervisor->phase != PHASE_FETCHING_CAUSE)
        return;
    if (supervisor->ranks.running == 0) {
        event_base_loopbreak(supervisor->loop);
        return;
    }
    supervisor->phase = PHASE_STOPPING;
    ask_ranks_to_stop(supervisor, SIGTERM);
    set_timer(supervisor, supervisor->launch->kill_after_ms);
}

static void ask_for_first_cause(void *context)
{
    struct supervisor *supervisor = context;
    job_watch_poll_last(supervisor->watch, stop_others);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    const struct launch *launch = supervisor->launch;
    supervisor->timer_due_ms = 0;
    if (supervisor->phase == PHASE_GRACE) {
        supervisor->phase = PHASE_FETCHING_CAUSE;
        reporter_flush(supervisor->reporter, ask_for_first_cause, supervisor);
    } else if (supervisor->phase == PHASE_BARRIER) {
        output_copier_print(supervisor->copier,
                            "the ranks here have succeeded; no longer waiting for the "
                            "other hosts (--finish-timeout)");
        event_base_loopbreak(supervisor->loop);
    } else {
        output_copier_print(
            supervisor->copier, "killing the ranks that did not stop in %s (--kill-after)",
            text_duration(supervisor->phase == PHASE_SIGNALLED ? launch->stop_after_ms
                                                               : launch->kill_after_ms)
                .text);
        ranks_signal(&supervisor->ranks, SIGKILL);
    }
}

static void start_grace_period(struct supervisor *supervisor)
{
    if (supervisor->phase == PHASE_WAITING)
        event_base_loopbreak(supervisor->loop);
    supervisor->phase = PHASE_GRACE;
    set_timer(supervisor, supervisor->ranks.running > 0 ? GRACE_MS : 0);
}

static void on_snapshot(void *context)
{
    struct supervisor *supervisor = context;
    const struct job_snapshot *snapshot = job_watch_snapshot(supervisor->watch);
    if (supervisor->phase != PHASE_RUNNING)
        return;
    const enum recovery_action recovery_action =
        recovery_review(&supervisor->ranks, supervisor->launch, supervisor->copier, snapshot,
                        supervisor->stop_reason, sizeof supervisor->stop_reason);
    if (recovery_action == RECOVERY_STOP)
        start_grace_period(supervisor);
    else if (recovery_action == RECOVERY_DONE)
        event_base_loopbreak(supervisor->loop);
}

/* Called when the scheduler says that the job has failed, perhaps because of a process on another
 * host. */
static void on_job_failed(void *context, const Muster__V1__Cause *cause)
{
    struct supervisor *supervisor = context;
    supervisor->has_attempt_failed = supervisor->launch->runs_attempts;
    if (supervisor->has_attempt_failed)
        job_watch_note_failure(supervisor->watch, cause);
    if (supervisor->phase == PHASE_BARRIER)
        event_base_loopbreak(supervisor->loop);
    if (supervisor->phase != PHASE_RUNNING && supervisor->phase != PHASE_WAITING)
        return;
    job_watch_note_failure(supervisor->watch, cause);
    text_append(supervisor->stop_reason, sizeof supervisor->stop_reason, "the job failed: %s",
                cause->message);
    start_grace_period(supervisor);
}

static void on_attempt_succeeded(void *context)
{
    struct supervisor *supervisor = context;
    supervisor->is_unneeded = !supervisor->is_placed;
    launch_stream_detach(supervisor->stream);
    event_base_loopbreak(supervisor->loop);
}

static void refuse(struct supervisor *supervisor, int status, const muster_error *error)
{
    supervisor->start_failure.status = status;
    TEXT_COPY(supervisor->start_failure.text, error->message);
    event_base_loopbreak(supervisor->loop);
}

static void start_ranks(struct supervisor *supervisor)
{
    muster_error error;
    supervisor->phase = PHASE_RUNNING;
    job_watch_set_paused(supervisor->watch, false);
    if (ranks_start(&supervisor->ranks, supervisor->launch, supervisor->copier, &error) !=
        MUSTER_OK) {
        const int status = error.os_errno == ENOENT                     ? 127
                           : error.status == MUSTER_FAILED_PRECONDITION ? 126
                                                                        : EXIT_FAILURE;
        /* The other hosts must not wait for a process that could not be started. */
        if (supervisor->ranks.count > 0)
            reporter_note_exit(supervisor->reporter, supervisor->ranks.count - 1, 0,
                               W_EXITCODE(status, 0), false);
        refuse(supervisor, status, &error);
    } else if (output_copier_start(supervisor->copier, &error) != MUSTER_OK) {
        refuse(supervisor, EXIT_FAILURE, &error);
    }
}

static void on_placed(void *context, const muster_error *error)
{
    struct supervisor *supervisor = context;
    if (error != NULL) {
        refuse(supervisor, error->status == MUSTER_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE,
               error);
        return;
    }
    supervisor->is_placed = true;
    job_watch_note_placement(supervisor->watch);
    if (supervisor->suspended_ms == 0 && supervisor->phase == PHASE_WAITING)
        start_ranks(supervisor);
}

static void on_reopened(void *context)
{
    reporter_repeat(((struct supervisor *)context)->reporter);
}

/* Restarts the private scheduler if possible. Otherwise stops the ranks, which could neither
 * recover nor finish without it. */
static void handle_scheduler_exit(struct supervisor *supervisor, int wait_status)
{
    const struct ending_text ending = child_describe_end(wait_status);
    if (private_scheduler_keeps_state(supervisor->launch) &&
        supervisor->scheduler_restarts++ < LIMIT_SCHEDULER_RESTARTS &&
        private_scheduler_restart(supervisor->launch, &supervisor->scheduler, NULL) == MUSTER_OK) {
        output_copier_print(supervisor->copier, "the private scheduler %s; restarted it",
                            ending.text);
        return;
    }
    text_append(supervisor->stop_reason, sizeof supervisor->stop_reason, "the private scheduler %s",
                ending.text);
    start_grace_period(supervisor);
}

static void note_end(struct supervisor *supervisor, pid_t pid, int wait_status)
{
    struct ranks *ranks = &supervisor->ranks;
    int local = 0;
    while (local < ranks->count && ranks->items[local].pid != pid)
        local++;
    ranks_note_end(ranks, pid, wait_status, supervisor->phase == PHASE_STOPPING);
    /* A rank may live on in a process that its wrapper left behind. */
    if (local < ranks->count && ranks->items[local].pid == 0)
        reporter_note_exit(supervisor->reporter, local, pid, wait_status,
                           supervisor->phase == PHASE_STOPPING || supervisor->stop_signal != 0);
}

static void reap(struct supervisor *supervisor, pid_t which)
{
    int wait_status;
    for (pid_t pid; (pid = waitpid(which, &wait_status, WNOHANG)) > 0;) {
        note_end(supervisor, pid, wait_status);
        if (pid != supervisor->scheduler)
            continue;
        supervisor->scheduler = 0;
        if (supervisor->phase == PHASE_RUNNING || supervisor->phase == PHASE_WAITING)
            handle_scheduler_exit(supervisor, wait_status);
    }
}

static void on_child_ended(int fd, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    /* Pending SIGCHLDs merge, but the one that is kept names the child that ended first. */
    struct signalfd_siginfo first;
    const int running = supervisor->ranks.running;
    if (read(fd, &first, sizeof first) == sizeof first && first.ssi_pid > 0)
        reap(supervisor, (pid_t)first.ssi_pid);
    reap(supervisor, -1);

    /* What an exit means depends on the job's policy and on the scheduler's view of the rank, so
     * poll before deciding. */
    if (supervisor->phase == PHASE_RUNNING && supervisor->ranks.running < running &&
        (supervisor->ranks.failures > 0 ||
         (supervisor->ranks.running > 0 &&
          job_snapshot_survives_losses(job_watch_snapshot(supervisor->watch))))) {
        job_watch_poll_now(supervisor->watch);
        return;
    }
    if (supervisor->phase == PHASE_RUNNING && supervisor->ranks.failures > 0)
        return;
    if (supervisor->ranks.running > 0 || supervisor->phase == PHASE_FETCHING_CAUSE ||
        supervisor->phase == PHASE_WAITING || supervisor->phase == PHASE_BARRIER)
        return;
    if (supervisor->phase == PHASE_GRACE)
        set_timer(supervisor, 0);
    else
        event_base_loopbreak(supervisor->loop);
}

/* Stops the ranks for Ctrl-Z. The scheduler goes on running, and is told why they are silent. */
static void suspend(struct supervisor *supervisor)
{
    ranks_signal(&supervisor->ranks, SIGSTOP);
    if (supervisor->suspended_ms != 0)
        return;
    supervisor->suspended_ms = clock_now_ms();
    event_del(supervisor->timer);
    job_watch_set_paused(supervisor->watch, true);
    launch_stream_set_suspended(supervisor->stream, true);
    reporter_set_suspended(supervisor->reporter, true);
}

static void resume(struct supervisor *supervisor)
{
    ranks_signal(&supervisor->ranks, SIGCONT);
    if (supervisor->suspended_ms == 0)
        return;
    const int64_t left_ms = supervisor->timer_due_ms - supervisor->suspended_ms;
    supervisor->suspended_ms = 0;
    if (supervisor->timer_due_ms != 0)
        set_timer(supervisor, MAX(left_ms, 0));
    /* Restart the timeout of each dead rank whose restart still waits for the scheduler's
     * answer. */
    for (int local = 0; local < supervisor->ranks.count; local++) {
        if (supervisor->ranks.items[local].is_undecided)
            supervisor->ranks.items[local].ended_ns = clock_now_ns();
    }
    job_watch_set_paused(supervisor->watch, supervisor->phase == PHASE_WAITING);
    launch_stream_set_suspended(supervisor->stream, false);
    reporter_set_suspended(supervisor->reporter, false);
}

/* The first stop signal is passed on to the ranks. A second one kills them. */
static void take_stop_signal(struct supervisor *supervisor, int signal)
{
    resume(supervisor);
    if (supervisor->stop_signal != 0)
        ranks_signal(&supervisor->ranks, SIGKILL);
    else
        ask_ranks_to_stop(supervisor, signal);
    supervisor->stop_signal = signal;
    if (supervisor->phase == PHASE_WAITING)
        supervisor->start_failure = launch_result_of_signal(signal, 128 + signal);
    if (supervisor->ranks.running == 0)
        event_base_loopbreak(supervisor->loop);
    /* When a whole job is pre-empted, another host may have had its signal first. The ranks here
     * still get their full time for a checkpoint. */
    const bool failed_elsewhere =
        supervisor->phase == PHASE_GRACE && supervisor->ranks.failures == 0;
    if (supervisor->phase == PHASE_RUNNING || failed_elsewhere) {
        supervisor->phase = PHASE_SIGNALLED;
        set_timer(supervisor, supervisor->launch->stop_after_ms);
    }
}

static void on_signal(int fd, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    uint8_t signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal) {
        supervisor->has_front_died = true;
        event_base_loopbreak(supervisor->loop);
    } else if (signal == SIGTSTP) {
        suspend(supervisor);
    } else if (signal == SIGCONT) {
        resume(supervisor);
        if (supervisor->phase == PHASE_WAITING && supervisor->is_placed)
            start_ranks(supervisor);
    } else if (!launch_is_stop_signal(signal)) {
        ranks_pass_signal(&supervisor->ranks, supervisor->launch, signal);
    } else {
        take_stop_signal(supervisor, signal);
    }
}

static muster_status set_up(struct supervisor *supervisor, int front, muster_error *error)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    const int ended = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    supervisor->loop = ended >= 0 ? loop_new() : NULL;
    if (supervisor->loop != NULL) {
        supervisor->from_front =
            event_new(supervisor->loop, front, EV_READ | EV_PERSIST, on_signal, supervisor);
        supervisor->from_children =
            event_new(supervisor->loop, ended, EV_READ | EV_PERSIST, on_child_ended, supervisor);
        supervisor->timer = evtimer_new(supervisor->loop, on_timer, supervisor);
        supervisor->tick = evtimer_new(supervisor->loop, on_tick, supervisor);
        supervisor->copier =
            output_copier_new(supervisor->launch->count, supervisor->launch->tags_lines);
    }
    if (supervisor->from_front == NULL || supervisor->from_children == NULL ||
        supervisor->timer == NULL || supervisor->tick == NULL || supervisor->copier == NULL ||
        event_add(supervisor->from_front, NULL) != 0 ||
        event_add(supervisor->from_children, NULL) != 0)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "set up the supervisor");
    return MUSTER_OK;
}

/* The doctor must start even if the scheduler is out of reach or the job is running, since those
 * are among the things that it reports. */
static bool runs_doctor(const struct launch *launch)
{
    return strcmp(basename(launch->command[0]), "muster") == 0 && launch->command[1] != NULL &&
           strcmp(launch->command[1], "doctor") == 0;
}

static muster_status connect_to_scheduler(struct supervisor *supervisor, muster_error *error)
{
    struct launch *launch = supervisor->launch;
    struct rpc_channel *channel = job_watch_channel(supervisor->watch);
    supervisor->reporter = reporter_new(supervisor->loop, channel, launch, &supervisor->ranks);
    if (supervisor->reporter == NULL)
        return error_no_memory(error);
    if (runs_doctor(launch)) {
        start_ranks(supervisor);
        return MUSTER_OK;
    }
    const struct launch_stream_callbacks callbacks = {.placed = on_placed,
                                                      .reopened = on_reopened,
                                                      .failed = on_job_failed,
                                                      .succeeded = on_attempt_succeeded,
                                                      .context = supervisor};
    supervisor->stream = launch_stream_new(supervisor->loop, channel, launch, &callbacks);
    return supervisor->stream != NULL ? MUSTER_OK : error_no_memory(error);
}

int phases_start(struct supervisor *supervisor, int front, muster_error *error)
{
    struct launch *launch = supervisor->launch;
    if (set_up(supervisor, front, error) != MUSTER_OK ||
        (launch->is_private &&
         private_scheduler_start(launch, &supervisor->scheduler, error) != MUSTER_OK))
        return EXIT_FAILURE;
    if (job_watch_new(supervisor->loop, launch, supervisor->copier, on_snapshot, supervisor,
                      &supervisor->watch, error) != MUSTER_OK)
        return error->status == MUSTER_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
    return placement_new(launch, &launch->placement, error) == MUSTER_OK &&
                   connect_to_scheduler(supervisor, error) == MUSTER_OK
               ? 0
               : EXIT_FAILURE;
}

void phases_await_other_hosts(struct supervisor *supervisor)
{
    const struct settings *settings = &supervisor->launch->settings;
    if (!supervisor->has_attempt_failed) {
        supervisor->phase = PHASE_BARRIER;
        job_watch_set_paused(supervisor->watch, true);
        reporter_note_success(supervisor->reporter);
        set_timer(supervisor, settings_has(settings, SETTING_FINISH_TIMEOUT)
                                  ? settings_number(settings, SETTING_FINISH_TIMEOUT)
                                  : EXIT_BARRIER_MS);
        event_base_dispatch(supervisor->loop);
    }
}

void phases_fini(struct supervisor *supervisor)
{
    launch_stream_free(supervisor->stream);
    reporter_free(supervisor->reporter);
    job_watch_free(supervisor->watch);
    loop_event_free(supervisor->from_front);
    loop_event_free(supervisor->from_children);
    loop_event_free(supervisor->timer);
    loop_event_free(supervisor->tick);
    loop_free(supervisor->loop);
    free(supervisor->ranks.items);
    free(supervisor->launch->placement);
}
