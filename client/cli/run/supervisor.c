#include "client/cli/run/supervisor.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/cli/run/children.h"
#include "client/cli/run/gloo_guard.h"
#include "client/cli/run/phases.h"
#include "common/base/text.h"

static struct launch_result supervise(struct supervisor *supervisor, int front)
{
    muster_error error;
    struct launch_result result = {.status = phases_start(supervisor, front, &error)};
    if (result.status != 0) {
        TEXT_COPY(result.text, error.message);
        return result;
    }
    if (supervisor->start_failure.status == 0)
        event_base_dispatch(supervisor->loop);
    if (supervisor->start_failure.status != 0)
        return supervisor->start_failure;
    if (supervisor->is_unneeded)
        return (struct launch_result){EXIT_SUCCESS, "the job has finished without this host"};
    if (supervisor->ranks.count == 0) {
        result.status = EXIT_FAILURE;
        TEXT_COPY(result.text, supervisor->stop_reason);
        return result;
    }
    gloo_guard_advise(supervisor->launch, &supervisor->ranks, job_watch_snapshot(supervisor->watch),
                      supervisor->copier);
    return launch_result_decide(&supervisor->ranks, supervisor->launch,
                                job_watch_snapshot(supervisor->watch), supervisor->stop_reason,
                                supervisor->phase == PHASE_SIGNALLED ? supervisor->stop_signal : 0);
}

/* Waits for the attempt's other hosts, as torchrun's exit barrier does, since a failure there needs
 * the ranks here again. */
static struct launch_result await_other_hosts(struct supervisor *supervisor)
{
    phases_await_other_hosts(supervisor);
    struct launch_result result = {.status = supervisor->has_attempt_failed ? EXIT_FAILURE : 0};
    if (supervisor->has_attempt_failed)
        text_append(result.text, sizeof result.text, "the job failed: %s",
                    job_watch_snapshot(supervisor->watch)->first_cause);
    return result;
}

/* Waits for the other hosts if need be, and decides whether another attempt may follow. A launch
 * that was refused, or whose command cannot be run, would only fail again in the same way. */
static struct launch_result conclude_attempt(struct supervisor *supervisor,
                                             struct launch_result result)
{
    const struct launch *launch = supervisor->launch;
    if (!launch->runs_attempts || !supervisor->is_placed || supervisor->start_failure.status != 0 ||
        supervisor->stop_signal != 0 || supervisor->has_front_died)
        return result;
    if (result.status == 0 && !launch->is_private)
        result = await_other_hosts(supervisor);
    launch->attempt->may_restart =
        result.status != 0 && !job_watch_snapshot(supervisor->watch)->was_aborted;
    return result;
}

/* Tells the scheduler that every process has ended. Once it knows that, the same command can begin
 * a new run. */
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

/* Waits for the last output to be written. Returns false if a stop signal comes first, or the front
 * process dies. */
static bool await_output(const struct supervisor *supervisor, int front)
{
    struct pollfd polled[] = {{output_copier_stop(supervisor->copier), POLLIN, 0},
                              {front, POLLIN, 0}};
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
    /* With a name and a session of our own, a kill that is aimed at the front process by name or by
     * session misses us. */
    setsid();
    prctl(PR_SET_NAME, "rank-supervisor");
    children_adopt();

    struct supervisor supervisor = {.launch = launch};
    struct launch_result result = supervise(&supervisor, front);

    children_kill_all();
    result = conclude_attempt(&supervisor, result);
    report_end(&supervisor);
    ranks_close_outputs(&supervisor.ranks);
    if (launch->is_private)
        file_remove_tree(launch->directory.text);
    if (supervisor.has_front_died ||
        (supervisor.copier != NULL && !await_output(&supervisor, front))) {
        output_copier_detach(supervisor.copier);
        _exit(result.status != 0 ? result.status : EXIT_FAILURE);
    }
    muster_error error;
    if (output_copier_free(supervisor.copier, &error) != MUSTER_OK && result.status == 0) {
        TEXT_COPY(result.text, error.message);
        result.status = EXIT_FAILURE;
    }
    if (result.text[0] != '\0') {
        char shown[sizeof result.text];
        text_escape(shown, sizeof shown, result.text);
        fprintf(stderr, "muster run: %s\n", shown);
    }
    phases_fini(&supervisor);
    return result.status;
}
