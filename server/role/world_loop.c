#include "server/role/world_loop.h"

#include <muster/muster.h>
#include <stdlib.h>

#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "server/federation/core/resume.h"
#include "server/federation/core/turn.h"
#include "server/parameters/serve/layout.h"

enum {
    COMMIT_INTERVAL_MS = 250,
    RETRY_MS = 1000,
    MOST_OWN_FAILURES = 3,
    FIRST_POSTPONEMENT_MS = 2000,
    LONGEST_POSTPONEMENT_MS = 60000
};

struct world_loop {
    struct world_loop_options options;
    struct event_base *loop;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping;
    atomic_bool has_joined;
    int wakeup;
    struct event *ending;
    muster_error failure;

    muster_node *node;
    atomic_bool has_workers;
    atomic_bool have_workers_finished;
    atomic_bool is_forming;
    /* The job no longer needs this server. */
    bool is_done;
    bool has_unsaved_steps;
    int own_failures; /* How many worlds in a row have failed because of this server. */
};

/* A change of size whose shards some server could not store. The servers go on as they were, and
 * try again in the same world, until that works or the scheduler rolls the change back. */
struct postponement {
    bool is_scale_out; /* The world already has its new size. */
    bool is_due_again;
    int64_t pause_ms;
};

/* Interrupts the node's blocking calls when the server is stopping. It also interrupts the wait for
 * a world once the workers have finished, because no lost server is replaced after that. */
static int is_interrupted(void *context)
{
    const struct world_loop *world_loop = context;
    return world_loop->is_stopping || (world_loop->is_forming && world_loop->have_workers_finished);
}

static void on_event(const muster_event *event, void *context)
{
    struct world_loop *world_loop = context;
    if (event->workers > 0)
        world_loop->has_workers = true;
    if (event->type == MUSTER_EVENT_WORKERS_FINISHED)
        world_loop->have_workers_finished = true;
}

/* Commits, to learn whether a resize is due and whether to stop. A server that has seen the workers
 * finish votes against the commit, so that all servers stop at the same turn. */
static muster_status commit(struct world_loop *world_loop, muster_comm *world, bool *is_resize_due,
                            muster_error *error)
{
    muster_commit result = {.size = sizeof result};
    const muster_status status =
        muster_comm_commit(world, !world_loop->have_workers_finished, &result, error);
    if (status != MUSTER_OK)
        return status;
    *is_resize_due |= result.is_resize_due != 0;
    world_loop->is_done = !result.is_committed;
    return MUSTER_OK;
}

/* Agrees on whether the workers have finished. A postponed scale-out uses this instead of a commit,
 * which would tell the scheduler that the scale-out is done. */
static muster_status agree_on_end(struct world_loop *world_loop, muster_comm *world,
                                  muster_error *error)
{
    const int32_t own = world_loop->have_workers_finished;
    int32_t any = 0;
    const muster_status status =
        muster_allreduce(world, &own, &any, 1, MUSTER_I32, MUSTER_MAX, error);
    world_loop->is_done = status == MUSTER_OK && any != 0;
    return status;
}

/* Takes turns until the server stops, the world is to be resized, or a postponed change is due
 * again. Those all count as success. */
static muster_status take_turns(struct world_loop *world_loop, muster_comm *world,
                                struct postponement *postponement, muster_error *error)
{
    struct replica *replica = world_loop->options.replica;
    bool is_resize_due = false;
    int64_t commit_ms = 0;
    int64_t retry_ms = 0;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !world_loop->is_stopping && !world_loop->is_done) {
        int64_t now_ms;
        status = replica_take_turn(replica, &now_ms, error);
        if (status == MUSTER_OK && world != NULL && now_ms >= commit_ms) {
            commit_ms = now_ms + COMMIT_INTERVAL_MS;
            status = postponement->is_scale_out ? agree_on_end(world_loop, world, error)
                                                : commit(world_loop, world, &is_resize_due, error);
        }
        if (status == MUSTER_OK && retry_ms == 0)
            retry_ms = now_ms + postponement->pause_ms;
        if (status != MUSTER_OK || now_ms < retry_ms ||
            !(is_resize_due || postponement->is_scale_out) || !replica_hold(replica))
            continue;
        postponement->is_due_again = postponement->is_scale_out;
        return postponement->is_scale_out
                   ? MUSTER_OK
                   : parameter_server_hand_over(world_loop->options.parameters, world,
                                                &postponement->is_due_again, error);
    }
    return status;
}

static muster_status resume(struct world_loop *world_loop, muster_comm *world, bool *is_postponed,
                            muster_error *error)
{
    const int32_t rank = muster_comm_rank(world);
    const int32_t size = muster_comm_size(world);
    if (size > LIMIT_SERVERS)
        return error_set(error, rank >= LIMIT_SERVERS ? MUSTER_UNIMPLEMENTED : MUSTER_OUT_OF_RANGE,
                         "%d servers are more than the limit of %d", size, LIMIT_SERVERS);
    muster_status status =
        world != NULL ? parameter_server_resume(world_loop->options.parameters, world_loop->node,
                                                world, is_postponed, error)
                      : MUSTER_OK;
    if (status == MUSTER_OK)
        status = replica_resume(world_loop->options.replica, world, error);
    if (status == MUSTER_OK && world != NULL)
        log_write(world_loop->options.log, LOG_LEVEL_INFO, "serving as rank %d of %d", rank, size);
    if (status == MUSTER_OK)
        world_loop->has_joined = true;
    return status;
}

/* Whether this server should leave the job after failing repeatedly, for example because of its
 * disk. It would otherwise keep all the others in safe mode. It leaves only if they can do without
 * it, and so never in a job with workers, which need its parameters. */
static bool should_leave_job(struct world_loop *world_loop, muster_comm *world,
                             const muster_error *error)
{
    const bool is_own = error->reason == MUSTER_REASON_NONE && error->status != MUSTER_OUT_OF_RANGE;
    world_loop->own_failures = is_own ? world_loop->own_failures + 1 : 0;
    return world_loop->own_failures >= MOST_OWN_FAILURES && muster_comm_size(world) > 1 &&
           !world_loop->has_workers;
}

static muster_status serve_world(struct world_loop *world_loop, muster_comm *world,
                                 muster_error *error)
{
    struct postponement postponement = {0};
    for (;;) {
        muster_status status = resume(world_loop, world, &postponement.is_scale_out, error);
        postponement.pause_ms = postponement.is_scale_out || postponement.is_due_again
                                    ? MIN(MAX(2 * postponement.pause_ms, FIRST_POSTPONEMENT_MS),
                                          LONGEST_POSTPONEMENT_MS)
                                    : 0;
        postponement.is_due_again = false;
        if (status == MUSTER_OK)
            status = take_turns(world_loop, world, &postponement, error);
        parameter_server_suspend(world_loop->options.parameters);
        if (status != MUSTER_OK || !postponement.is_due_again || world_loop->is_done)
            return status;
        replica_suspend(world_loop->options.replica, "the servers are scaling");
    }
}

/* Serves in one world. Returns a failure only if joining another world would not help this
 * server. */
static muster_status serve(struct world_loop *world_loop, muster_comm *world, muster_error *error)
{
    const muster_status status = serve_world(world_loop, world, error);
    if (status == MUSTER_OK || world_loop->is_stopping) {
        world_loop->own_failures = 0;
        replica_suspend(world_loop->options.replica, world_loop->is_stopping || world_loop->is_done
                                                         ? "the server is stopping"
                                                         : "the servers are scaling");
        return MUSTER_OK;
    }
    muster_comm_abort(world, error->message);
    char reason[sizeof error->message] = "";
    text_append(reason, sizeof reason, "recovering: %s", error->message);
    replica_suspend(world_loop->options.replica, reason);
    if (status == MUSTER_ALREADY_EXISTS || status == MUSTER_UNIMPLEMENTED ||
        (status == MUSTER_DATA_LOSS && error->reason == MUSTER_REASON_NONE))
        return status;
    if (should_leave_job(world_loop, world, error))
        return error_wrap(error, status, "left the other servers to go on, after %d failures",
                          MOST_OWN_FAILURES);
    log_write(world_loop->options.log, LOG_LEVEL_WARNING, "%s", reason);
    world_loop->is_done = world_loop->have_workers_finished;
    /* Pause before the next world, since a fault such as a full disk does not mend itself at
     * once. */
    if (!world_loop->is_done && error->reason != MUSTER_REASON_PEER_LOST)
        proposal_queue_sleep(world_loop->options.queue, RETRY_MS);
    return MUSTER_OK;
}

static bool is_no_longer_needed(const struct world_loop *world_loop, const muster_error *error)
{
    return world_loop->have_workers_finished || error->reason == MUSTER_REASON_REMOVED ||
           error->reason == MUSTER_REASON_PEER_FINISHED;
}

/* Serves in one world after another. If it succeeds without setting `is_done`, the server should
 * join the job again. */
static muster_status serve_worlds(struct world_loop *world_loop, muster_error *error)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !world_loop->is_stopping && !world_loop->is_done) {
        muster_comm *world;
        world_loop->is_forming = true;
        status = muster_comm_world(world_loop->node, NULL, &world, error);
        world_loop->is_forming = false;
        if (status == MUSTER_OK) {
            status = serve(world_loop, world, error);
            muster_comm_free(world);
        } else if (is_no_longer_needed(world_loop, error)) {
            world_loop->is_done = true;
            if (error->reason == MUSTER_REASON_REMOVED && !world_loop->have_workers_finished)
                parameter_server_check_handed_over(world_loop->options.parameters,
                                                   &world_loop->failure);
            return MUSTER_OK;
        } else if (!world_loop->has_workers || error->reason == MUSTER_REASON_EVICTED) {
            /* Join again, since the job has no workers to wait for, or only this server was
             * evicted. */
            if (!world_loop->is_stopping)
                log_write(world_loop->options.log, LOG_LEVEL_WARNING, "joining again: %s",
                          error->message);
            proposal_queue_sleep(world_loop->options.queue, RETRY_MS);
            return MUSTER_OK;
        }
    }
    return status;
}

/* Saves the parameters before the node goes, and returns whether that worked. A job whose last
 * steps are on no disk has not finished, so a failure aborts the job. The exception is a server
 * that will join again, which still has those steps in its memory. */
static bool leave(struct world_loop *world_loop, bool is_for_good)
{
    muster_error problem;
    if (parameter_server_leave(world_loop->options.parameters, &problem) == MUSTER_OK)
        return true;
    if (!is_for_good || world_loop->failure.status != MUSTER_OK) {
        log_write(world_loop->options.log, LOG_LEVEL_ERROR, "parameters: %s", problem.message);
        return false;
    }
    error_prepend(&problem, "the parameters' last steps are lost");
    world_loop->failure = problem;
    if (world_loop->is_done && world_loop->node != NULL)
        muster_node_abort(world_loop->node, problem.message, NULL);
    return false;
}

static muster_status serve_job(struct world_loop *world_loop, muster_error *error)
{
    muster_node_options options = *world_loop->options.node;
    options.interrupted = is_interrupted;
    options.interrupted_context = world_loop;
    replica_note_joining(world_loop->options.replica);
    muster_status status = muster_node_join(&options, &world_loop->node, error);
    if (status == MUSTER_OK)
        status = muster_node_on_event(world_loop->node, on_event, world_loop, error);
    if (status == MUSTER_OK)
        status = serve_worlds(world_loop, error);
    else if (is_no_longer_needed(world_loop, error))
        world_loop->is_done = true;
    world_loop->has_unsaved_steps =
        !leave(world_loop, world_loop->is_done || world_loop->is_stopping || status != MUSTER_OK);
    if (world_loop->is_done) {
        log_write(world_loop->options.log, LOG_LEVEL_INFO, "the job no longer needs this server");
        status = world_loop->node != NULL ? muster_node_finish(world_loop->node, error) : MUSTER_OK;
    }
    muster_node_free(world_loop->node);
    world_loop->node = NULL;
    return status;
}

static void *run(void *context)
{
    struct world_loop *world_loop = context;
    muster_error error;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !world_loop->is_stopping && !world_loop->is_done)
        status = world_loop->options.node != NULL ? serve_job(world_loop, &error)
                                                  : serve(world_loop, NULL, &error);
    /* The server may have been told to stop between leaving the job and joining it again. */
    if (world_loop->has_unsaved_steps && world_loop->failure.status == MUSTER_OK)
        leave(world_loop, true);
    if (status != MUSTER_OK && !world_loop->is_stopping && world_loop->failure.status == MUSTER_OK)
        world_loop->failure = error;
    descriptor_wakeup_signal(world_loop->wakeup);
    return NULL;
}

static void on_ended(int fd UNUSED, short events UNUSED, void *world_loop)
{
    event_base_loopbreak(((struct world_loop *)world_loop)->loop);
}

muster_status world_loop_new(struct event_base *loop, const struct world_loop_options *options,
                             struct world_loop **out, muster_error *error)
{
    struct world_loop *world_loop = calloc(1, sizeof *world_loop);
    if (world_loop == NULL)
        return error_no_memory(error);
    world_loop->options = *options;
    world_loop->loop = loop;
    world_loop->wakeup = descriptor_wakeup_new();
    world_loop->ending = world_loop->wakeup >= 0
                             ? event_new(loop, world_loop->wakeup, EV_READ, on_ended, world_loop)
                             : NULL;
    const muster_status status =
        world_loop->ending != NULL && event_add(world_loop->ending, NULL) == 0
            ? thread_start(&world_loop->thread, "muster-world", run, world_loop, error)
            : error_no_memory(error);
    world_loop->has_thread = status == MUSTER_OK;
    if (status == MUSTER_OK)
        *out = world_loop;
    else
        world_loop_end(world_loop, NULL);
    return status;
}

const atomic_bool *world_loop_has_joined(const struct world_loop *world_loop)
{
    return &world_loop->has_joined;
}

muster_status world_loop_end(struct world_loop *world_loop, muster_error *error)
{
    if (world_loop == NULL)
        return MUSTER_OK;
    world_loop->is_stopping = true;
    proposal_queue_stop(world_loop->options.queue);
    if (world_loop->has_thread)
        pthread_join(world_loop->thread, NULL);
    const muster_status status = world_loop->failure.status != MUSTER_OK
                                     ? error_copy(error, &world_loop->failure)
                                     : MUSTER_OK;
    loop_event_free(world_loop->ending);
    descriptor_close(world_loop->wakeup);
    free(world_loop);
    return status;
}
