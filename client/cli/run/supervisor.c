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
#include "client/cli/run/placement.h"
#include "client/cli/run/recovery.h"
#include "common/base/text.h"
#include "common/config/flags.h"

/* After a failure, the others get this long to notice it and say so in their own words. */
enum {
    NOTICE_MS = 2000
};

enum phase {
    PHASE_RUNNING,
    PHASE_NOTICING,  /* A rank has failed. */
    PHASE_ASKING,    /* The scheduler, for the first cause, before we add causes of our own. */
    PHASE_STOPPING,  /* We sent SIGTERM. */
    PHASE_SIGNALLED, /* We passed on the user's signal to stop. */
};

struct supervisor {
    struct launch *launch;
    struct event_base *loop;
    struct event *from_front;
    struct event *from_children;
    struct event *timer;
    struct relay *relay;
    struct job_watch *watch;
    struct ranks ranks;
    pid_t scheduler;
    int scheduler_restarts;
    enum phase phase;
    int stop_signal;
    bool has_front_died;
    char trouble[768]; /* Why we stopped the ranks, if none had failed. */
};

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
    ranks_signal(&supervisor->ranks, SIGTERM);
    ranks_signal(&supervisor->ranks, SIGCONT);
    loop_after(supervisor->timer, supervisor->launch->kill_after_ms);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    if (supervisor->phase == PHASE_NOTICING) {
        supervisor->phase = PHASE_ASKING;
        job_watch_conclude(supervisor->watch, stop_others);
    } else {
        relay_say(supervisor->relay, "killing the ranks that did not stop in %s (--kill-after)",
                  text_duration(supervisor->launch->kill_after_ms).text);
        ranks_signal(&supervisor->ranks, SIGKILL);
    }
}

static void start_noticing(struct supervisor *supervisor)
{
    supervisor->phase = PHASE_NOTICING;
    loop_after(supervisor->timer, supervisor->ranks.running > 0 ? NOTICE_MS : 0);
}

static bool outlives_losses(const struct job_news *news)
{
    return news->policy > MUSTER__V1__FAILURE_POLICY__FAILURE_POLICY_ABORT;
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
    if (outlives_losses(news)) {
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

static void reap(struct supervisor *supervisor, pid_t which)
{
    int wait_status;
    for (pid_t pid; (pid = waitpid(which, &wait_status, WNOHANG)) > 0;) {
        ranks_note_end(&supervisor->ranks, pid, wait_status, supervisor->phase == PHASE_STOPPING);
        if (pid != supervisor->scheduler)
            continue;
        supervisor->scheduler = 0;
        if (supervisor->phase == PHASE_RUNNING)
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
         (supervisor->ranks.running > 0 && outlives_losses(job_watch_news(supervisor->watch))))) {
        job_watch_hurry(supervisor->watch);
        return;
    }
    if (supervisor->phase == PHASE_RUNNING && supervisor->ranks.failures > 0)
        return;
    if (supervisor->ranks.running > 0 || supervisor->phase == PHASE_ASKING)
        return;
    if (supervisor->phase == PHASE_NOTICING)
        loop_after(supervisor->timer, 0);
    else
        event_base_loopbreak(supervisor->loop);
}

/* The first asks the ranks to stop. Asking again kills them. */
static void take_stop_signal(struct supervisor *supervisor, int signal)
{
    const bool is_repeated = supervisor->stop_signal != 0;
    ranks_signal(&supervisor->ranks, is_repeated ? SIGKILL : signal);
    ranks_signal(&supervisor->ranks, SIGCONT);
    supervisor->stop_signal = signal;
    if (supervisor->ranks.running == 0)
        event_base_loopbreak(supervisor->loop);
    if (supervisor->phase == PHASE_RUNNING) {
        supervisor->phase = PHASE_SIGNALLED;
        loop_after(supervisor->timer, supervisor->launch->kill_after_ms);
    }
}

static bool is_stop_signal(int signal)
{
    return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

static void on_signal(int fd, short events UNUSED, void *context)
{
    struct supervisor *supervisor = context;
    uint8_t signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal) {
        supervisor->has_front_died = true;
        event_base_loopbreak(supervisor->loop);
    } else if (signal == SIGTSTP || signal == SIGCONT) {
        /* The scheduler pauses too, so that it blames nobody for the silence. */
        const int passed = signal == SIGTSTP ? SIGSTOP : SIGCONT;
        if (supervisor->scheduler > 0)
            kill(supervisor->scheduler, passed);
        ranks_signal(&supervisor->ranks, passed);
    } else if (!is_stop_signal(signal)) {
        ranks_signal(&supervisor->ranks, signal);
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
        supervisor->relay = relay_new(supervisor->launch->count, supervisor->launch->tags_lines);
    }
    if (supervisor->from_front == NULL || supervisor->from_children == NULL ||
        supervisor->timer == NULL || supervisor->relay == NULL ||
        event_add(supervisor->from_front, NULL) != 0 ||
        event_add(supervisor->from_children, NULL) != 0)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "set up the supervisor");
    return MUSTER_OK;
}

/* Returns 0 once the ranks are running, or else the status to exit with. */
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
    if (placement_new(launch, &launch->placement, error) != MUSTER_OK)
        return EXIT_FAILURE;
    if (ranks_start(&supervisor->ranks, launch, supervisor->relay, error) != MUSTER_OK)
        return error->os_errno == ENOENT                     ? 127
               : error->status == MUSTER_FAILED_PRECONDITION ? 126
                                                             : EXIT_FAILURE;
    return relay_start(supervisor->relay, error) == MUSTER_OK ? 0 : EXIT_FAILURE;
}

/* Puts the last words in `verdict`, and returns the status to exit with. */
static int judge(struct supervisor *supervisor, char *verdict, size_t capacity)
{
    const struct job_news *news = job_watch_news(supervisor->watch);
    if (news->is_ours && news->state == MUSTER__V1__JOB_STATE__JOB_STATE_FINISHED &&
        outlives_losses(news))
        supervisor->trouble[0] = '\0';
    recovery_forgive(&supervisor->ranks, news);
    const int local = ranks_find_culprit(&supervisor->ranks, news);
    if (local < 0) {
        text_copy(verdict, capacity, supervisor->trouble);
        return verdict[0] != '\0' ? EXIT_FAILURE : EXIT_SUCCESS;
    }

    const int wait_status = supervisor->ranks.items[local].wait_status;
    if (supervisor->phase == PHASE_SIGNALLED) {
        text_append(verdict, capacity, "stopped by signal %d (%s)", supervisor->stop_signal,
                    strsignal(supervisor->stop_signal));
        return child_exit_status(wait_status);
    }
    /* A frozen rank, or one on another host, fails the job without exiting here. */
    const bool is_victim = news->first_cause[0] != '\0' && news->first_cause_local_rank != local &&
                           news->deserter_local_rank != local;
    if (is_victim)
        text_append(verdict, capacity, "the job failed: %s; here, ", news->first_cause);
    else if (supervisor->trouble[0] != '\0' && news->first_cause[0] == '\0')
        text_append(verdict, capacity, "%s; ", supervisor->trouble);
    const int rank = news->nodes[local].rank;
    text_append(verdict, capacity, "%srank %d (node %s-%d) %s%s", rank >= 0 ? "" : "local ",
                rank >= 0 ? rank : local, supervisor->launch->id, local,
                is_victim ? "" : "failed first: it ", child_describe_end(wait_status).text);
    return child_exit_status(wait_status);
}

/* Waits for the last output to be written. False if the user wants no more of it. */
static bool await_output(const struct supervisor *supervisor, int front)
{
    struct pollfd polled[] = {{relay_stop(supervisor->relay), POLLIN, 0}, {front, POLLIN, 0}};
    while (poll(polled, COUNT_OF(polled), -1) < 0 || polled[0].revents == 0) {
        uint8_t signal = SIGCONT;
        if (polled[1].revents != 0 &&
            (read(front, &signal, sizeof signal) != sizeof signal || is_stop_signal(signal)))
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
    muster_error error;
    char verdict[1024] = "";
    int status = start(&supervisor, front, &error);
    if (status == 0) {
        event_base_dispatch(supervisor.loop);
        status = judge(&supervisor, verdict, sizeof verdict);
    } else {
        TEXT_COPY(verdict, error.message);
    }

    children_kill_all();
    ranks_close_outputs(&supervisor.ranks);
    if (launch->is_private)
        file_remove_tree(launch->directory.text);
    if (supervisor.has_front_died ||
        (supervisor.relay != NULL && !await_output(&supervisor, front)))
        _exit(status != 0 ? status : EXIT_FAILURE);
    if (relay_free(supervisor.relay, &error) != MUSTER_OK && status == 0) {
        TEXT_COPY(verdict, error.message);
        status = EXIT_FAILURE;
    }
    if (verdict[0] != '\0') {
        char shown[sizeof verdict];
        text_escape(shown, sizeof shown, verdict);
        fprintf(stderr, "muster run: %s\n", shown);
    }
    job_watch_free(supervisor.watch);
    loop_event_free(supervisor.from_front);
    loop_event_free(supervisor.from_children);
    loop_event_free(supervisor.timer);
    loop_free(supervisor.loop);
    free(supervisor.ranks.items);
    free(launch->placement);
    return status;
}
