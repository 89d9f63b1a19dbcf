#include "client/cli/run/reporter.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    DEBUGGER_POLL_MS = 250,
    RETRY_MS = 100,
    ANSWER_MS = 1000,
    SUSPENDED_PERIOD_MS = LIMIT_SUSPENSION_MS / 5,
    IDLE_PERIOD_MS = LIMIT_LAUNCHER_SILENCE_MS / 4,
};

enum delivery {
    DELIVERY_NONE, /* No process of this rank has ended yet. */
    DELIVERY_DUE,
    DELIVERY_SENT,
    DELIVERY_DONE,
};

struct process {
    char node_id[LIMIT_NAME_BYTES + 1];
    Muster__V1__ProcessStatus end; /* How the latest process of this rank ended. */
    uint64_t end_order;
    enum delivery delivery;
    Muster__V1__ProcessStatus stop; /* Sent while a debugger has stopped the process. */
    bool is_in_debugger;
};

struct reporter {
    struct event_base *loop;
    struct rpc_channel *channel;
    const struct launch *launch;
    const struct ranks *ranks;
    struct event *timer;
    struct event *poll;
    struct rpc_request *request;
    struct process *processes; /* By local rank. */
    Muster__V1__ProcessStatus **listed;
    uint64_t end_count;
    bool has_unsent_changes;
    bool is_suspended;
    bool is_stopping;
    bool has_succeeded;
    bool has_stopped_process; /* Whether the last report had a stopped process. */
    void (*flushed)(void *context);
    void *flushed_context;
    int64_t final_deadline_ms; /* 0 until the launcher is about to exit. */
    bool has_finished;
};

static void send_soon(struct reporter *reporter)
{
    reporter->has_unsent_changes = true;
    if (reporter->request == NULL)
        loop_soon(reporter->timer);
}

static void conclude_flush(struct reporter *reporter)
{
    void (*flushed)(void *context) = reporter->flushed;
    reporter->flushed = NULL;
    if (flushed != NULL)
        flushed(reporter->flushed_context);
}

static void on_done(void *context, const muster_error *error)
{
    struct reporter *reporter = context;
    reporter->request = NULL;
    bool is_failure_untold = false;
    for (int local = 0; local < reporter->launch->count; local++) {
        struct process *process = &reporter->processes[local];
        if (process->delivery == DELIVERY_SENT)
            process->delivery = error == NULL ? DELIVERY_DONE : DELIVERY_DUE;
        is_failure_untold |= process->delivery == DELIVERY_DUE &&
                             (process->end.exit_status != 0 || process->end.signal != 0);
    }
    const bool is_away = error != NULL && (error->status == MUSTER_UNAVAILABLE ||
                                           error->status == MUSTER_DEADLINE_EXCEEDED);
    if (reporter->final_deadline_ms != 0) {
        /* A scheduler that is restarting is worth waiting for only if it must hear of a failure. */
        reporter->has_finished = !is_away || !is_failure_untold ||
                                 clock_now_ms() + RETRY_MS >= reporter->final_deadline_ms;
        loop_after(reporter->timer, RETRY_MS);
        return;
    }
    const int64_t period_ms = reporter->has_stopped_process ? SUSPENDED_PERIOD_MS : IDLE_PERIOD_MS;
    loop_after(reporter->timer, is_away ? RETRY_MS : reporter->has_unsent_changes ? 0 : period_ms);
    if (error != NULL || !reporter->has_unsent_changes)
        conclude_flush(reporter);
}

static uint64_t order_of(const Muster__V1__ProcessStatus *status)
{
    return status->has_ended ? CONTAINER_OF(status, const struct process, end)->end_order : 0;
}

static int compare_listed(const void *a_pointer, const void *b_pointer)
{
    const uint64_t a = order_of(*(Muster__V1__ProcessStatus *const *)a_pointer);
    const uint64_t b = order_of(*(Muster__V1__ProcessStatus *const *)b_pointer);
    return (a > b) - (a < b);
}

/* Lists the exits in the order in which they came, since the scheduler blames the first. */
static size_t list_processes(struct reporter *reporter)
{
    size_t count = 0;
    reporter->has_stopped_process = reporter->is_suspended;
    for (int local = 0; local < reporter->launch->count; local++) {
        struct process *process = &reporter->processes[local];
        reporter->has_stopped_process |= process->is_in_debugger;
        if (process->delivery == DELIVERY_DUE) {
            process->delivery = DELIVERY_SENT;
            reporter->listed[count++] = &process->end;
        } else if (process->is_in_debugger) {
            reporter->listed[count++] = &process->stop;
        }
    }
    qsort(reporter->listed, count, sizeof(Muster__V1__ProcessStatus *), compare_listed);
    return count;
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct reporter *reporter = context;
    if (reporter->request != NULL || reporter->has_finished)
        return;
    Muster__V1__ReportProcessesRequest request = MUSTER__V1__REPORT_PROCESSES_REQUEST__INIT;
    request.job = (char *)settings_text(&reporter->launch->settings, SETTING_JOB);
    request.launcher_id = (char *)reporter->launch->nonce;
    request.processes = reporter->listed;
    request.n_processes = list_processes(reporter);
    request.is_suspended = reporter->is_suspended;
    request.is_stopping = reporter->is_stopping;
    request.has_succeeded = reporter->has_succeeded;
    request.is_final = reporter->final_deadline_ms != 0;
    reporter->has_unsent_changes = false;
    const struct rpc_request_options options = {
        .deadline_ms = request.is_final ? reporter->final_deadline_ms : clock_now_ms() + ANSWER_MS,
        .done = on_done,
        .context = reporter};
    reporter->request =
        rpc_request_start(reporter->channel, &method_report_processes, &request.base, &options);
    if (reporter->request == NULL) {
        muster_error error;
        error_no_memory(&error);
        on_done(reporter, &error);
    }
}

static Muster__V1__ProcessStatus describe_process(const struct reporter *reporter, int local,
                                                  pid_t pid)
{
    Muster__V1__ProcessStatus status = MUSTER__V1__PROCESS_STATUS__INIT;
    status.node_id = reporter->processes[local].node_id;
    status.restarts = reporter->ranks->items[local].restarts;
    status.pid = pid;
    return status;
}

/* Checks which ranks a debugger has stopped. With many ranks it checks less often, which bounds the
 * cost. */
static void on_poll(int fd UNUSED, short events UNUSED, void *context)
{
    struct reporter *reporter = context;
    const struct ranks *ranks = reporter->ranks;
    loop_after(reporter->poll, MAX(DEBUGGER_POLL_MS, ranks->count));
    for (int local = 0; local < ranks->count; local++) {
        struct process *process = &reporter->processes[local];
        const bool is_in_debugger = ranks_is_in_debugger(ranks, reporter->launch, local);
        if (is_in_debugger == process->is_in_debugger)
            continue;
        process->is_in_debugger = is_in_debugger;
        process->stop = describe_process(reporter, local, ranks->items[local].pid);
        send_soon(reporter);
    }
}

struct reporter *reporter_new(struct event_base *loop, struct rpc_channel *channel,
                              const struct launch *launch, const struct ranks *ranks)
{
    struct reporter *reporter = malloc(sizeof *reporter);
    if (reporter == NULL)
        return NULL;
    *reporter = (struct reporter){
        .loop = loop,
        .channel = channel,
        .launch = launch,
        .ranks = ranks,
        .timer = evtimer_new(loop, on_timer, reporter),
        .poll = evtimer_new(loop, on_poll, reporter),
        .processes = calloc((size_t)launch->count, sizeof(struct process)),
        .listed = calloc((size_t)launch->count, sizeof(Muster__V1__ProcessStatus *)),
    };
    if (reporter->timer == NULL || reporter->poll == NULL || reporter->processes == NULL ||
        reporter->listed == NULL) {
        reporter_free(reporter);
        return NULL;
    }
    for (int local = 0; local < launch->count; local++)
        text_append(reporter->processes[local].node_id, sizeof reporter->processes[local].node_id,
                    "%s-%d", launch->id, local);
    loop_after(reporter->timer, IDLE_PERIOD_MS);
    loop_after(reporter->poll, DEBUGGER_POLL_MS);
    return reporter;
}

void reporter_free(struct reporter *reporter)
{
    if (reporter == NULL)
        return;
    rpc_request_cancel(reporter->request);
    loop_event_free(reporter->timer);
    loop_event_free(reporter->poll);
    free(reporter->processes);
    free(reporter->listed);
    free(reporter);
}

void reporter_note_exit(struct reporter *reporter, int local, pid_t pid, int wait_status,
                        bool was_told_to_stop)
{
    struct process *process = &reporter->processes[local];
    process->end = describe_process(reporter, local, pid);
    process->end.has_ended = true;
    process->end.exit_status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
    process->end.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    process->end.was_told_to_stop = was_told_to_stop;
    process->end_order = ++reporter->end_count;
    process->delivery = DELIVERY_DUE;
    process->is_in_debugger = false;
    send_soon(reporter);
}

void reporter_set_suspended(struct reporter *reporter, bool is_suspended)
{
    reporter->is_suspended = is_suspended;
    send_soon(reporter);
}

void reporter_note_stopping(struct reporter *reporter)
{
    reporter->is_stopping = true;
    send_soon(reporter);
}

void reporter_note_success(struct reporter *reporter)
{
    reporter->has_succeeded = true;
    send_soon(reporter);
}

void reporter_repeat(struct reporter *reporter)
{
    for (int local = 0; local < reporter->launch->count; local++) {
        if (reporter->processes[local].delivery != DELIVERY_NONE)
            reporter->processes[local].delivery = DELIVERY_DUE;
    }
    send_soon(reporter);
}

void reporter_flush(struct reporter *reporter, void (*done)(void *context), void *context)
{
    reporter->flushed = done;
    reporter->flushed_context = context;
    if (reporter->request == NULL && !reporter->has_unsent_changes)
        conclude_flush(reporter);
}

void reporter_finish(struct reporter *reporter)
{
    rpc_request_cancel(reporter->request);
    reporter->request = NULL;
    reporter->is_suspended = false;
    reporter->final_deadline_ms = clock_now_ms() + LIMIT_EXIT_REPORT_MS;
    event_del(reporter->poll);
    for (int local = 0; local < reporter->ranks->count; local++) {
        const pid_t pid = reporter->ranks->items[local].pid;
        if (pid != 0)
            reporter_note_exit(reporter, local, pid, W_EXITCODE(0, SIGKILL), true);
        if (reporter->processes[local].delivery == DELIVERY_SENT)
            reporter->processes[local].delivery = DELIVERY_DUE;
    }
    loop_soon(reporter->timer);
    while (!reporter->has_finished && event_base_loop(reporter->loop, EVLOOP_ONCE) == 0)
        continue;
}
