/* Runs the ranks to their end, and says how that came. */
#include "client/cli/run/launch.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/run/children.h"
#include "client/cli/run/launch_stream.h"
#include "client/cli/run/recovery.h"
#include "client/cli/run/reporter.h"
#include "client/cli/run/verdict.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/config/flags.h"

enum {
    /* After a failure, the others get this long to notice it and say so in their own words. */
    NOTICE_MS = 2000,
    TICK_MS = 100,
    EXIT_BARRIER_MS = 300000 /* As under torchrun. */
};

enum phase {
    PHASE_WAITING, /* For the scheduler to give the ranks. No process has started. */
    PHASE_RUNNING,
    PHASE_NOTICING,  /* A rank has failed. */
    PHASE_ASKING,    /* The scheduler, for the first cause, before we add causes of our own. */
    PHASE_STOPPING,  /* We sent SIGTERM. */
    PHASE_SIGNALLED, /* We passed on the user's signal to stop. */
    PHASE_BARRIER,   /* Our ranks have succeeded, and those of the attempt's other hosts may not. */
};

struct supervisor {
    struct launch *launch;
    struct event_base *loop;
    struct event *from_front;
    struct event *from_children;
    struct event *timer;
    int64_t timer_due_ms; /* 0 while the timer is not set. */
    struct event *tick;
    struct relay *relay;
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
    bool has_attempt_failed; /* The scheduler has said so. */
    int64_t suspended_ms;    /* When Ctrl-Z came, or 0. */
    struct verdict refusal;  /* Why the ranks could not be started, if its status is not 0. */
    char trouble[768];       /* Why we stopped the ranks, if none had failed. */
};

/* The time in which the launcher is suspended does not count. */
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
    if (supervisor->phase != PHASE_ASKING)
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
    job_watch_conclude(supervisor->watch, stop_others);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    const struct launch *launch = supervisor->launch;
    supervisor->timer_due_ms = 0;
    if (supervisor->phase == PHASE_NOTICING) {
        supervisor->phase = PHASE_ASKING;
        reporter_flush(supervisor->reporter, ask_for_first_cause, supervisor);
    } else if (supervisor->phase == PHASE_BARRIER) {
        relay_say(supervisor->relay, "the ranks here have succeeded; no longer waiting for the "
                                     "other hosts (--finish-timeout)");
        event_base_loopbreak(supervisor->loop);
    } else {
        relay_say(supervisor->relay, "killing the ranks that did not stop in %s (--kill-after)",
                  text_duration(supervisor->phase == PHASE_SIGNALLED ? launch->stop_after_ms
                                                                     : launch->kill_after_ms)
                      .text);
        ranks_signal(&supervisor->ranks, SIGKILL);
    }
}

static void start_noticing(struct supervisor *supervisor)
{
    if (supervisor->phase == PHASE_WAITING)
        event_base_loopbreak(supervisor->loop);
    supervisor->phase = PHASE_NOTICING;
    set_timer(supervisor, supervisor->ranks.running > 0 ? NOTICE_MS : 0);
}

/* Under `abort`, some ranks doom the job without exiting in failure. */
static void find_trouble(struct supervisor *supervisor, const struct job_news *news)
{
    char *trouble = supervisor->trouble;
    for (int local = 0; trouble[0] == '\0' && local < supervisor->ranks.count; local++) {
        const bool is_running = supervisor->ranks.items[local].pid != 0;
        if (is_running && news->nodes[local].is_silent && news->first_cause[0] != '\0')
            text_append(trouble, sizeof supervisor->trouble, "the job failed: %s",
                        news->first_cause);
        else if (!is_running && news->nodes[local].is_awaited)
            text_append(trouble, sizeof supervisor->trouble,
                        "local rank %d (node %s-%d) exited without joining, so the job cannot form",
                        local, supervisor->launch->id, local);
    }
}

/* Even under `abort`, a rank that was scaled away can fail nobody. */
static bool has_failed_rank(struct supervisor *supervisor, const struct job_news *news)
{
    bool has_one = false;
    for (int local = 0; local < supervisor->ranks.count; local++) {
        struct rank *rank = &supervisor->ranks.items[local];
        const enum standing standing = news->nodes[local].standing;
        if ((standing == STANDING_REMOVED || standing == STANDING_EVICTED) &&
            news->first_cause[0] == '\0')
            rank->failure_order = 0;
        has_one |= rank->failure_order > 0 && news->asked_ns >= rank->ended_ns;
    }
    return has_one;
}

static void on_news(void *context)
{
    struct supervisor *supervisor = context;
    const struct job_news *news = job_watch_news(supervisor->watch);
    if (supervisor->phase != PHASE_RUNNING)
        return;
    enum outlook outlook = OUTLOOK_GO_ON;
    if (job_news_outlives_losses(news)) {
        outlook = recovery_review(&supervisor->ranks, supervisor->launch, supervisor->relay, news,
                                  supervisor->trouble, sizeof supervisor->trouble);
    } else {
        find_trouble(supervisor, news);
        if (has_failed_rank(supervisor, news) || supervisor->trouble[0] != '\0' ||
            supervisor->ranks.running == 0)
            outlook = OUTLOOK_STOP;
    }
    if (outlook == OUTLOOK_STOP)
        start_noticing(supervisor);
    else if (outlook == OUTLOOK_OVER)
        event_base_loopbreak(supervisor->loop);
}

/* Another process of the job, perhaps on another host, has failed it. */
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
    text_append(supervisor->trouble, sizeof supervisor->trouble, "the job failed: %s",
                cause->message);
    start_noticing(supervisor);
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
    supervisor->refusal.status = status;
    TEXT_COPY(supervisor->refusal.text, error->message);
    event_base_loopbreak(supervisor->loop);
}

static void start_ranks(struct supervisor *supervisor)
{
    muster_error error;
    supervisor->phase = PHASE_RUNNING;
    job_watch_set_paused(supervisor->watch, false);
    if (ranks_start(&supervisor->ranks, supervisor->launch, supervisor->relay, &error) !=
        MUSTER_OK) {
        const int status = error.os_errno == ENOENT                     ? 127
                           : error.status == MUSTER_FAILED_PRECONDITION ? 126
                                                                        : EXIT_FAILURE;
        /* The other hosts must not wait for a process that could not be started. */
        if (supervisor->ranks.count > 0)
            reporter_note_exit(supervisor->reporter, supervisor->ranks.count - 1, 0,
                               W_EXITCODE(status, 0), false);
        refuse(supervisor, status, &error);
    } else if (relay_start(supervisor->relay, &error) != MUSTER_OK) {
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

/* Without it, the ranks could neither recover nor finish. */
static void mourn_scheduler(struct supervisor *supervisor, int wait_status)
{
    const struct ending_text ending = child_describe_end(wait_status);
    if (private_scheduler_keeps_state(supervisor->launch) &&
        supervisor->scheduler_restarts++ < LIMIT_SCHEDULER_RESTARTS &&
        private_scheduler_restart(supervisor->launch, &supervisor->scheduler, NULL) == MUSTER_OK) {
        relay_say(supervisor->relay, "the private scheduler %s; restarted it", ending.text);
        return;
    }
    text_append(supervisor->trouble, sizeof supervisor->trouble, "the private scheduler %s",
                ending.text);
    start_noticing(supervisor);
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
            mourn_scheduler(supervisor, wait_status);
    }
}

static void on_child_ended(int fd, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    /* Signals merge, but the one that is kept names the child that ended first. */
    struct signalfd_siginfo first;
    const int running = supervisor->ranks.running;
    if (read(fd, &first, sizeof first) == sizeof first && first.ssi_pid > 0)
        reap(supervisor, (pid_t)first.ssi_pid);
    reap(supervisor, -1);

    /* What an exit means depends on the job's policy, and on what has become of the rank. */
    if (supervisor->phase == PHASE_RUNNING && supervisor->ranks.running < running &&
        (supervisor->ranks.failures > 0 ||
         (supervisor->ranks.running > 0 &&
          job_news_outlives_losses(job_watch_news(supervisor->watch))))) {
        job_watch_hurry(supervisor->watch);
        return;
    }
    if (supervisor->phase == PHASE_RUNNING && supervisor->ranks.failures > 0)
        return;
    if (supervisor->ranks.running > 0 || supervisor->phase == PHASE_ASKING ||
        supervisor->phase == PHASE_WAITING || supervisor->phase == PHASE_BARRIER)
        return;
    if (supervisor->phase == PHASE_NOTICING)
        set_timer(supervisor, 0);
    else
        event_base_loopbreak(supervisor->loop);
}

/* The scheduler goes on running, and is told why the ranks are silent. */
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
    /* The wait for a scheduler that must approve a restart begins again. */
    for (int local = 0; local < supervisor->ranks.count; local++) {
        if (supervisor->ranks.items[local].is_undecided)
            supervisor->ranks.items[local].ended_ns = clock_now_ns();
    }
    job_watch_set_paused(supervisor->watch, supervisor->phase == PHASE_WAITING);
    launch_stream_set_suspended(supervisor->stream, false);
    reporter_set_suspended(supervisor->reporter, false);
}

/* The first asks the ranks to stop. Asking again kills them. */
static void take_stop_signal(struct supervisor *supervisor, int signal)
{
    resume(supervisor);
    if (supervisor->stop_signal != 0)
        ranks_signal(&supervisor->ranks, SIGKILL);
    else
        ask_ranks_to_stop(supervisor, signal);
    supervisor->stop_signal = signal;
    if (supervisor->phase == PHASE_WAITING)
        supervisor->refusal = verdict_of_signal(signal, 128 + signal);
    if (supervisor->ranks.running == 0)
        event_base_loopbreak(supervisor->loop);
    /* When a whole job is pre-empted, another host may have had its signal first. The ranks here
     * still get their full time for a checkpoint. */
    const bool failed_elsewhere =
        supervisor->phase == PHASE_NOTICING && supervisor->ranks.failures == 0;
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
        supervisor->relay = relay_new(supervisor->launch->count, supervisor->launch->tags_lines);
    }
    if (supervisor->from_front == NULL || supervisor->from_children == NULL ||
        supervisor->timer == NULL || supervisor->tick == NULL || supervisor->relay == NULL ||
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

/* Returns 0 if the loop should run, or else the status to exit with. */
static int start(struct supervisor *supervisor, int front, muster_error *error)
{
    struct launch *launch = supervisor->launch;
    if (set_up(supervisor, front, error) != MUSTER_OK ||
        (launch->is_private &&
         private_scheduler_start(launch, &supervisor->scheduler, error) != MUSTER_OK))
        return EXIT_FAILURE;
    if (job_watch_new(supervisor->loop, launch, supervisor->relay, on_news, supervisor,
                      &supervisor->watch, error) != MUSTER_OK)
        return error->status == MUSTER_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
    return placement_new(launch, &launch->placement, error) == MUSTER_OK &&
                   connect_to_scheduler(supervisor, error) == MUSTER_OK
               ? 0
               : EXIT_FAILURE;
}

static struct verdict supervise(struct supervisor *supervisor, int front)
{
    muster_error error;
    struct verdict verdict = {.status = start(supervisor, front, &error)};
    if (verdict.status != 0) {
        TEXT_COPY(verdict.text, error.message);
        return verdict;
    }
    if (supervisor->refusal.status == 0)
        event_base_dispatch(supervisor->loop);
    if (supervisor->refusal.status != 0)
        return supervisor->refusal;
    if (supervisor->is_unneeded)
        return (struct verdict){EXIT_SUCCESS, "the job has finished without this host"};
    if (supervisor->ranks.count == 0) {
        verdict.status = EXIT_FAILURE;
        TEXT_COPY(verdict.text, supervisor->trouble);
        return verdict;
    }
    return verdict_reach(&supervisor->ranks, supervisor->launch, job_watch_news(supervisor->watch),
                         supervisor->trouble,
                         supervisor->phase == PHASE_SIGNALLED ? supervisor->stop_signal : 0);
}

/* Waits for the attempt's other hosts, as torchrun's exit barrier does, since a failure there needs
 * the ranks here again. */
static struct verdict await_other_hosts(struct supervisor *supervisor)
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
    struct verdict verdict = {.status = supervisor->has_attempt_failed ? EXIT_FAILURE : 0};
    if (supervisor->has_attempt_failed)
        text_append(verdict.text, sizeof verdict.text, "the job failed: %s",
                    job_watch_news(supervisor->watch)->first_cause);
    return verdict;
}

/* A launch that was refused, or whose command cannot be run, would only fail in the same way. */
static struct verdict conclude_attempt(struct supervisor *supervisor, struct verdict verdict)
{
    const struct launch *launch = supervisor->launch;
    if (!launch->runs_attempts || !supervisor->is_placed || supervisor->refusal.status != 0 ||
        supervisor->stop_signal != 0 || supervisor->has_front_died)
        return verdict;
    if (verdict.status == 0 && !launch->is_private)
        verdict = await_other_hosts(supervisor);
    launch->attempt->may_restart =
        verdict.status != 0 && !job_watch_news(supervisor->watch)->was_aborted;
    return verdict;
}

/* Once the scheduler knows that every process has ended, the same command can begin a new run. */
static void report_end(struct supervisor *supervisor)
{
    if (supervisor->reporter == NULL || supervisor->launch->is_private)
        return;
    event_del(supervisor->from_front);
    event_del(supervisor->from_children);
    event_del(supervisor->timer);
    event_del(supervisor->tick);
    job_watch_set_paused(supervisor->watch, true);
    launch_stream_detach(supervisor->stream);
    reporter_finish(supervisor->reporter);
}

static void supervisor_fini(struct supervisor *supervisor)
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

/* Waits for the last output to be written. False if the user wants no more of it. */
static bool await_output(const struct supervisor *supervisor, int front)
{
    struct pollfd polled[] = {{relay_stop(supervisor->relay), POLLIN, 0}, {front, POLLIN, 0}};
    while (poll(polled, COUNT_OF(polled), -1) < 0 || polled[0].revents == 0) {
        uint8_t signal = SIGCONT;
        if (polled[1].revents != 0 &&
            (read(front, &signal, sizeof signal) != sizeof signal || launch_is_stop_signal(signal)))
            return false;
    }
    return true;
}

int supervisor_run(struct launch *launch, int front)
{
    /* Under another name and session, a kill that is aimed at the front by either misses us. */
    setsid();
    prctl(PR_SET_NAME, "rank-supervisor");
    children_adopt();

    struct supervisor supervisor = {.launch = launch};
    struct verdict verdict = supervise(&supervisor, front);

    children_kill_all();
    verdict = conclude_attempt(&supervisor, verdict);
    report_end(&supervisor);
    ranks_close_outputs(&supervisor.ranks);
    if (launch->is_private)
        file_remove_tree(launch->directory.text);
    if (supervisor.has_front_died ||
        (supervisor.relay != NULL && !await_output(&supervisor, front))) {
        relay_detach(supervisor.relay);
        _exit(verdict.status != 0 ? verdict.status : EXIT_FAILURE);
    }
    muster_error error;
    if (relay_free(supervisor.relay, &error) != MUSTER_OK && verdict.status == 0) {
        TEXT_COPY(verdict.text, error.message);
        verdict.status = EXIT_FAILURE;
    }
    if (verdict.text[0] != '\0') {
        char shown[sizeof verdict.text];
        text_escape(shown, sizeof shown, verdict.text);
        fprintf(stderr, "muster run: %s\n", shown);
    }
    supervisor_fini(&supervisor);
    return verdict.status;
}
