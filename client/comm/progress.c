#include "client/comm/progress.h"

#include <sched.h>
#include <string.h>

#include "client/comm/request.h"
#include "client/executor/executor.h"
#include "client/executor/header.h"
#include "client/executor/prepared_call.h"
#include "client/executor/runner.h"
#include "client/link/link.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_failure.h"
#include "client/node/node.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    TICK_NS = INTERRUPT_POLL_MS * 1000000,
    STEPS_PER_CLOCK_READ =
        /* Reading the clock costs as much as a short call, so a short call never reads it. */
        16,
};

/* Which thread runs a call. */
enum progress_thread {
    /* The program's thread runs the call to its end, and asks the `interrupted` callback. */
    THREAD_PROGRAM,
    THREAD_PROGRAM_BRIEFLY, /* The program's thread runs the call until the first tick. */
    THREAD_QUEUE,
};

/* The state of the loop for one call. Times are 0 until the clock has been read for them. */
struct progress {
    muster_comm *comm;
    int64_t started_ns;
    struct stopwatch blocked; /* The time since the call last made progress. */
    int64_t tick_ns;
    enum progress_thread thread;
    bool is_handed_over;
    bool is_spinning;
    bool has_reported;
    /* The scheduler has been told at once of this call, because its op timeout is approaching. */
    bool has_warned;
    struct waiting_call reported;
};

void progress_sleep(int wakeup, struct awaited *awaited, size_t count, struct pollfd *polled,
                    int timeout_ms)
{
    size_t filled = 0;
    polled[filled++] = (struct pollfd){wakeup, POLLIN, 0};
    for (struct awaited *each = awaited; each < awaited + count; each++) {
        if (each->link == NULL)
            continue;
        each->poll_count = each->link->ops->arm(each->link, each->events, polled + filled);
        filled += each->poll_count;
        if (each->poll_count == 0)
            timeout_ms = 0;
    }
    if (timeout_ms > 0)
        poll(polled, filled, timeout_ms);
    if (polled[0].revents != 0)
        descriptor_wakeup_clear(wakeup);
    polled++;
    for (const struct awaited *each = awaited; each < awaited + count; each++) {
        if (each->link == NULL)
            continue;
        each->link->ops->disarm(each->link, polled, each->poll_count);
        polled += each->poll_count;
    }
}

static void sleep_on(const struct mesh *mesh, struct awaited *awaited, size_t count, int timeout_ms)
{
    struct pollfd polled[WINDOW_TRANSFERS * LIMIT_STRIPES + 1];
    progress_sleep(mesh_wakeup(mesh, TRAFFIC_COLLECTIVES), awaited, count, polled, timeout_ms);
}

static void report_waiting(struct progress *progress, const struct awaited *awaited, size_t count,
                           bool is_urgent)
{
    const muster_comm *comm = progress->comm;
    struct waiting_call call = {
        .sequence = comm->history.sequence,
        .history = comm->history.latest.history,
        .arguments = header_arguments(&comm->history.latest),
        .started_ms = progress->started_ns != 0 ? progress->started_ns / 1000000 : clock_now_ms(),
        .peer_count = MIN(count, LIMIT_CALL_PEERS),
    };
    bool lacks_link = false;
    for (size_t i = 0; i < call.peer_count; i++) {
        call.peers[i] = (int32_t)awaited[i].peer;
        lacks_link |= awaited[i].link == NULL;
    }
    if (!is_urgent && progress->has_reported && call.peer_count == progress->reported.peer_count &&
        memcmp(call.peers, progress->reported.peers, sizeof call.peers) == 0)
        return;
    /* A missing link is reported at once, because only the scheduler can then tell us that the peer
     * will never come. */
    mesh_report_call(comm->mesh, TRAFFIC_COLLECTIVES, &call,
                     is_urgent || (lacks_link && !progress->has_reported));
    progress->has_reported = true;
    progress->reported = call;
}

static muster_status check_interrupt(const struct progress *progress)
{
    muster_comm *comm = progress->comm;
    if (progress->thread != THREAD_PROGRAM || comm->has_failed ||
        node_check_interrupt(comm->node, &comm->failure) == MUSTER_OK)
        return MUSTER_OK;
    /* The call is half done, so the others cannot go on either. */
    comm->has_failed = true;
    comm_report_own_failure(comm, "its call was interrupted");
    return MUSTER_CANCELLED;
}

/* Waits for the mesh to fail, which the control thread ensures within a bounded time of a
 * report. */
static muster_status await_failure(const struct progress *progress)
{
    muster_comm *comm = progress->comm;
    while (!mesh_has_failed(comm->mesh)) {
        sleep_on(comm->mesh, NULL, 0, INTERRUPT_POLL_MS);
        if (!mesh_has_failed(comm->mesh))
            check_interrupt(progress);
    }
    return comm_fail(comm);
}

static void report_timeout(muster_comm *comm, const struct awaited *awaited, size_t count)
{
    const struct mesh *mesh = comm->mesh;
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT,
                count > 0 ? (int32_t)awaited[0].peer : -1,
                "rank %d made no progress for %s, waiting for", mesh_rank(mesh),
                text_duration(comm->runner.call->timeout_ms).text);
    for (size_t i = 0; i < count; i++)
        error_append(&error, "%s rank %u (node %s)", i > 0 ? "," : "", awaited[i].peer,
                     mesh_member(mesh, awaited[i].peer)->node_id);
    if (count > 0 && awaited[0].link == NULL && (uint32_t)mesh_rank(mesh) < awaited[0].peer)
        error_append(&error, "; its link to %s has not opened",
                     mesh_member(mesh, awaited[0].peer)->address);
    mesh_report_failure(comm->mesh, FAILURE_FOUND_HERE, NULL, &error);
}

/* Whether the program is blocked on this call. Until it waits for a request, it has a better use
 * for the core than our polling. */
static bool is_awaited(const struct progress *progress)
{
    return progress->thread != THREAD_QUEUE || progress->comm->requests->waiting_threads > 0;
}

/* The slow path, which reads the clock and may sleep. Returns false once it has reported a failure,
 * or has handed the call over to the queue. */
static bool check_time_and_wait(struct progress *progress, bool is_blocked)
{
    muster_comm *comm = progress->comm;
    const int64_t now_ns = clock_now_ns();
    if (progress->started_ns == 0) {
        progress->started_ns = now_ns;
        progress->tick_ns = now_ns + TICK_NS;
    }
    progress->is_handed_over =
        progress->thread == THREAD_PROGRAM_BRIEFLY && now_ns >= progress->tick_ns;
    if (progress->is_handed_over)
        return false;
    if (progress->blocked.read_ns == 0)
        progress->blocked = stopwatch_start(now_ns);
    const int64_t timeout_ms = comm->runner.call->timeout_ms;
    const int64_t blocked_for_ns =
        stopwatch_read_ns(&progress->blocked, now_ns, comm->node->shared.is_job_suspended);
    progress->is_spinning = blocked_for_ns < comm->spin_ns;

    struct awaited awaited[WINDOW_TRANSFERS];
    const size_t count = executor_list_awaited(&comm->runner.executor, awaited);
    if (now_ns >= progress->tick_ns && mesh_size(comm->mesh) > 1) {
        progress->tick_ns = now_ns + TICK_NS;
        /* The call is reported at a quarter of its timeout. The scheduler then has every rank's
         * call before the first times out, and can tell who holds them all up. */
        const bool must_warn = !progress->has_warned && blocked_for_ns / 1000000 >= timeout_ms / 4;
        progress->has_warned |= must_warn;
        report_waiting(progress, awaited, count, must_warn);
        if (check_interrupt(progress) != MUSTER_OK)
            return false;
    }
    if (!is_blocked || progress->is_spinning)
        return true;

    const int64_t left_ms = timeout_ms - blocked_for_ns / 1000000;
    if (left_ms <= 0)
        report_timeout(comm, awaited, count);
    else if (blocked_for_ns < comm->yield_ns && is_awaited(progress))
        sched_yield();
    else
        sleep_on(comm->mesh, awaited, count,
                 (int)MIN(left_ms, (progress->tick_ns - now_ns) / 1000000 + 1));
    return left_ms > 0;
}

static void report_fault(struct progress *progress, enum step step)
{
    muster_comm *comm = progress->comm;
    const struct executor *executor = &comm->runner.executor;
    muster_error error;
    if (step == STEP_MISMATCH) {
        history_explain(&comm->history, mesh_rank(comm->mesh), executor->fault_expected_bytes,
                        &executor->fault_header, (int32_t)executor->fault_peer, &error);
        mesh_report_failure(comm->mesh, FAILURE_FOUND_HERE, NULL, &error);
    } else if (step == STEP_NOTICE) {
        error_of_notice(&error, &executor->notice);
        mesh_report_failure(comm->mesh,
                            executor->fault_header.operation == HEADER_GOODBYE ? FAILURE_FOUND_HERE
                                                                               : FAILURE_FROM_PEER,
                            NULL, &error);
    } else if (step == STEP_REDUCE_FAILED) {
        comm_report_own_failure(comm, "its own reduction failed");
    } else if (step == STEP_NO_MEMORY) {
        comm_report_own_failure(comm, "it ran out of memory");
    } else {
        report_waiting(progress, &(struct awaited){.peer = executor->fault_peer}, 1, false);
        mesh_report_failure(comm->mesh, FAILURE_LINK_CLOSED,
                            mesh_member(comm->mesh, executor->fault_peer),
                            &executor->fault_link->error);
    }
}

/* This does not clear the large field `reported`, which a short call never needs. */
static void progress_init(struct progress *progress, muster_comm *comm, enum progress_thread thread)
{
    progress->comm = comm;
    progress->thread = thread;
    progress->started_ns = progress->blocked.read_ns = progress->tick_ns = 0;
    progress->is_spinning = comm->spin_ns > 0;
    progress->is_handed_over = progress->has_reported = progress->has_warned = false;
}

static muster_status run_steps(struct progress *progress)
{
    muster_comm *comm = progress->comm;
    enum step step;
    for (unsigned steps = 1; (step = runner_step(&comm->runner)) != STEP_DONE; steps++) {
        if (step > STEP_BLOCKED) {
            report_fault(progress, step);
            break;
        }
        if (step == STEP_PROGRESS) {
            progress->blocked.read_ns = 0;
            progress->is_spinning = comm->spin_ns > 0;
        } else if (progress->is_spinning) {
            thread_relax();
        }
        const bool must_wait = step == STEP_BLOCKED && !progress->is_spinning;
        if ((must_wait || steps % STEPS_PER_CLOCK_READ == 0) &&
            (mesh_has_failed(comm->mesh) || !check_time_and_wait(progress, step == STEP_BLOCKED)))
            break;
    }
    const muster_status status =
        step == STEP_DONE || progress->is_handed_over ? MUSTER_OK : await_failure(progress);
    if (progress->has_reported)
        mesh_end_call(comm->mesh, TRAFFIC_COLLECTIVES);
    return status;
}

static muster_status run_call(struct progress *progress, const struct call *call, uint64_t sequence)
{
    muster_comm *comm = progress->comm;
    if (comm->has_failed)
        return comm->failure.status;
    mesh_await_reported_failure(comm->mesh);
    if (mesh_has_failed(comm->mesh))
        return comm_fail(comm);
    const enum step step =
        runner_start(&comm->runner, call, history_add(&comm->history, sequence, &call->header));
    if (step != STEP_NO_MEMORY)
        return step == STEP_DONE ? MUSTER_OK : run_steps(progress);
    comm_report_own_failure(comm, "it ran out of memory");
    return await_failure(progress);
}

muster_status progress_run(muster_comm *comm, const struct call *call, uint64_t sequence,
                           bool may_interrupt)
{
    struct progress progress;
    progress_init(&progress, comm, may_interrupt ? THREAD_PROGRAM : THREAD_QUEUE);
    return run_call(&progress, call, sequence);
}

bool progress_run_briefly(muster_comm *comm, const struct call *call, uint64_t sequence,
                          muster_status *status)
{
    struct progress progress;
    progress_init(&progress, comm, THREAD_PROGRAM_BRIEFLY);
    *status = run_call(&progress, call, sequence);
    return !progress.is_handed_over;
}

muster_status progress_resume(muster_comm *comm)
{
    struct progress progress;
    progress_init(&progress, comm, THREAD_QUEUE);
    return run_steps(&progress);
}
