#include "server/role/engine.h"

#include <muster/muster.h>
#include <stdlib.h>

#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    COMMIT_INTERVAL_MS = 250,
    RETRY_MS = 1000,
    MOST_OWN_FAILURES = 3,
    FIRST_POSTPONEMENT_MS = 2000,
    LONGEST_POSTPONEMENT_MS = 60000
};

struct engine {
    struct engine_options options;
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
    bool is_done;
    bool has_unsaved_steps;
    int own_failures; /* In a row. */
};

/* A change of size whose shards some server could not store. The servers go on as they were, and
 * try again in the same world, until that works or the scheduler rolls the change back. */
struct postponement {
    bool is_scale_out; /* The world is the new one already. */
    bool is_due_again;
    int64_t pause_ms;
};

/* Once the workers have finished, no lost server is replaced, so a world would never form. */
static int is_interrupted(void *context)
{
    const struct engine *engine = context;
    return engine->is_stopping || (engine->is_forming && engine->have_workers_finished);
}

static void on_event(const muster_event *event, void *context)
{
    struct engine *engine = context;
    if (event->workers > 0)
        engine->has_workers = true;
    if (event->type == MUSTER_EVENT_WORKERS_FINISHED)
        engine->have_workers_finished = true;
}

/* A vote against the step is how all come to stop at the same turn. */
static muster_status commit(struct engine *engine, muster_comm *world, bool *is_resize_due,
                            muster_error *error)
{
    muster_commit result = {.size = sizeof result};
    const muster_status status =
        muster_comm_commit(world, !engine->have_workers_finished, &result, error);
    if (status != MUSTER_OK)
        return status;
    *is_resize_due |= result.is_resize_due != 0;
    engine->is_done = !result.is_committed;
    return MUSTER_OK;
}

/* Instead of a commit, which would tell the scheduler that the scale-out is done. */
static muster_status agree_on_end(struct engine *engine, muster_comm *world, muster_error *error)
{
    const int32_t own = engine->have_workers_finished;
    int32_t any = 0;
    const muster_status status =
        muster_allreduce(world, &own, &any, 1, MUSTER_I32, MUSTER_MAX, error);
    engine->is_done = status == MUSTER_OK && any != 0;
    return status;
}

/* Succeeds when the world has served its time, or should be convened again. */
static muster_status take_turns(struct engine *engine, muster_comm *world,
                                struct postponement *postponement, muster_error *error)
{
    struct council *council = engine->options.council;
    bool is_resize_due = false;
    int64_t commit_ms = 0;
    int64_t retry_ms = 0;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !engine->is_stopping && !engine->is_done) {
        int64_t now_ms;
        status = council_turn(council, &now_ms, error);
        if (status == MUSTER_OK && world != NULL && now_ms >= commit_ms) {
            commit_ms = now_ms + COMMIT_INTERVAL_MS;
            status = postponement->is_scale_out ? agree_on_end(engine, world, error)
                                                : commit(engine, world, &is_resize_due, error);
        }
        if (status == MUSTER_OK && retry_ms == 0)
            retry_ms = now_ms + postponement->pause_ms;
        if (status != MUSTER_OK || now_ms < retry_ms ||
            !(is_resize_due || postponement->is_scale_out) || !council_hold(council))
            continue;
        postponement->is_due_again = postponement->is_scale_out;
        return postponement->is_scale_out
                   ? MUSTER_OK
                   : parameter_server_hand_over(engine->options.parameters, world,
                                                &postponement->is_due_again, error);
    }
    return status;
}

static muster_status convene(struct engine *engine, muster_comm *world, bool *is_postponed,
                             muster_error *error)
{
    const int32_t rank = muster_comm_rank(world);
    const int32_t size = muster_comm_size(world);
    if (size > LIMIT_SERVERS)
        return error_set(error, rank >= LIMIT_SERVERS ? MUSTER_UNIMPLEMENTED : MUSTER_OUT_OF_RANGE,
                         "%d servers are more than the limit of %d", size, LIMIT_SERVERS);
    muster_status status = world != NULL
                               ? parameter_server_convene(engine->options.parameters, engine->node,
                                                          world, is_postponed, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK)
        status = council_convene(engine->options.council, world, error);
    if (status == MUSTER_OK && world != NULL)
        log_write(engine->options.log, LOG_LEVEL_INFO, "serving as rank %d of %d", rank, size);
    if (status == MUSTER_OK)
        engine->has_joined = true;
    return status;
}

/* A server whose disk has failed would hold all the others in safe mode. It goes only where they
 * can do without it: workers would miss its parameters. */
static bool should_make_way(struct engine *engine, muster_comm *world, const muster_error *error)
{
    const bool is_own = error->reason == MUSTER_REASON_NONE && error->status != MUSTER_OUT_OF_RANGE;
    engine->own_failures = is_own ? engine->own_failures + 1 : 0;
    return engine->own_failures >= MOST_OWN_FAILURES && muster_comm_size(world) > 1 &&
           !engine->has_workers;
}

static muster_status serve_world(struct engine *engine, muster_comm *world, muster_error *error)
{
    struct postponement postponement = {0};
    for (;;) {
        muster_status status = convene(engine, world, &postponement.is_scale_out, error);
        postponement.pause_ms = postponement.is_scale_out || postponement.is_due_again
                                    ? MIN(MAX(2 * postponement.pause_ms, FIRST_POSTPONEMENT_MS),
                                          LONGEST_POSTPONEMENT_MS)
                                    : 0;
        postponement.is_due_again = false;
        if (status == MUSTER_OK)
            status = take_turns(engine, world, &postponement, error);
        parameter_server_adjourn(engine->options.parameters);
        if (status != MUSTER_OK || !postponement.is_due_again || engine->is_done)
            return status;
        council_adjourn(engine->options.council, "the servers are scaling");
    }
}

/* Fails only if this server could do no better in another world. */
static muster_status serve(struct engine *engine, muster_comm *world, muster_error *error)
{
    const muster_status status = serve_world(engine, world, error);
    if (status == MUSTER_OK || engine->is_stopping) {
        engine->own_failures = 0;
        council_adjourn(engine->options.council, engine->is_stopping || engine->is_done
                                                     ? "the server is stopping"
                                                     : "the servers are scaling");
        return MUSTER_OK;
    }
    muster_comm_abort(world, error->message);
    char reason[sizeof error->message] = "";
    text_append(reason, sizeof reason, "recovering: %s", error->message);
    council_adjourn(engine->options.council, reason);
    if (status == MUSTER_ALREADY_EXISTS || status == MUSTER_UNIMPLEMENTED ||
        (status == MUSTER_DATA_LOSS && error->reason == MUSTER_REASON_NONE))
        return status;
    if (should_make_way(engine, world, error))
        return error_wrap(error, status, "left the other servers to go on, after %d failures",
                          MOST_OWN_FAILURES);
    log_write(engine->options.log, LOG_LEVEL_WARNING, "%s", reason);
    engine->is_done = engine->have_workers_finished;
    /* A full disk does not mend itself at once. */
    if (!engine->is_done && error->reason != MUSTER_REASON_PEER_LOST)
        desk_sleep(engine->options.desk, RETRY_MS);
    return MUSTER_OK;
}

static bool is_no_longer_needed(const struct engine *engine, const muster_error *error)
{
    return engine->have_workers_finished || error->reason == MUSTER_REASON_REMOVED ||
           error->reason == MUSTER_REASON_PEER_FINISHED;
}

/* Succeeds without being done if the server should join again. */
static muster_status serve_worlds(struct engine *engine, muster_error *error)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !engine->is_stopping && !engine->is_done) {
        muster_comm *world;
        engine->is_forming = true;
        status = muster_comm_world(engine->node, NULL, &world, error);
        engine->is_forming = false;
        if (status == MUSTER_OK) {
            status = serve(engine, world, error);
            muster_comm_free(world);
        } else if (is_no_longer_needed(engine, error)) {
            engine->is_done = true;
            if (error->reason == MUSTER_REASON_REMOVED && !engine->have_workers_finished)
                parameter_server_check_relieved(engine->options.parameters, &engine->failure);
            return MUSTER_OK;
        } else if (!engine->has_workers || error->reason == MUSTER_REASON_EVICTED) {
            /* Servers alone have all that they need to begin the job anew. */
            if (!engine->is_stopping)
                log_write(engine->options.log, LOG_LEVEL_WARNING, "joining again: %s",
                          error->message);
            desk_sleep(engine->options.desk, RETRY_MS);
            return MUSTER_OK;
        }
    }
    return status;
}

/* A job whose last steps are on no disk has not finished. A server that will join again still has
 * them in its memory. */
static bool leave(struct engine *engine, bool is_for_good)
{
    muster_error problem;
    if (parameter_server_leave(engine->options.parameters, &problem) == MUSTER_OK)
        return true;
    if (!is_for_good || engine->failure.status != MUSTER_OK) {
        log_write(engine->options.log, LOG_LEVEL_ERROR, "parameters: %s", problem.message);
        return false;
    }
    error_prepend(&problem, "the parameters' last steps are lost");
    engine->failure = problem;
    if (engine->is_done && engine->node != NULL)
        muster_node_abort(engine->node, problem.message, NULL);
    return false;
}

static muster_status serve_job(struct engine *engine, muster_error *error)
{
    muster_node_options options = *engine->options.node;
    options.interrupted = is_interrupted;
    options.interrupted_context = engine;
    council_note_joining(engine->options.council);
    muster_status status = muster_node_join(&options, &engine->node, error);
    if (status == MUSTER_OK)
        status = muster_node_on_event(engine->node, on_event, engine, error);
    if (status == MUSTER_OK)
        status = serve_worlds(engine, error);
    else if (is_no_longer_needed(engine, error))
        engine->is_done = true;
    engine->has_unsaved_steps =
        !leave(engine, engine->is_done || engine->is_stopping || status != MUSTER_OK);
    if (engine->is_done) {
        log_write(engine->options.log, LOG_LEVEL_INFO, "the job no longer needs this server");
        status = engine->node != NULL ? muster_node_finish(engine->node, error) : MUSTER_OK;
    }
    muster_node_free(engine->node);
    engine->node = NULL;
    return status;
}

static void *run(void *context)
{
    struct engine *engine = context;
    muster_error error;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !engine->is_stopping && !engine->is_done)
        status =
            engine->options.node != NULL ? serve_job(engine, &error) : serve(engine, NULL, &error);
    /* It may have been told to stop between leaving and joining again. */
    if (engine->has_unsaved_steps && engine->failure.status == MUSTER_OK)
        leave(engine, true);
    if (status != MUSTER_OK && !engine->is_stopping && engine->failure.status == MUSTER_OK)
        engine->failure = error;
    descriptor_wakeup_signal(engine->wakeup);
    return NULL;
}

static void on_ended(int fd UNUSED, short events UNUSED, void *engine)
{
    event_base_loopbreak(((struct engine *)engine)->loop);
}

muster_status engine_new(struct event_base *loop, const struct engine_options *options,
                         struct engine **out, muster_error *error)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL)
        return error_no_memory(error);
    engine->options = *options;
    engine->loop = loop;
    engine->wakeup = descriptor_wakeup_new();
    engine->ending =
        engine->wakeup >= 0 ? event_new(loop, engine->wakeup, EV_READ, on_ended, engine) : NULL;
    const muster_status status =
        engine->ending != NULL && event_add(engine->ending, NULL) == 0
            ? thread_start(&engine->thread, "muster-engine", run, engine, error)
            : error_no_memory(error);
    engine->has_thread = status == MUSTER_OK;
    if (status == MUSTER_OK)
        *out = engine;
    else
        engine_end(engine, NULL);
    return status;
}

const atomic_bool *engine_has_joined(const struct engine *engine)
{
    return &engine->has_joined;
}

muster_status engine_end(struct engine *engine, muster_error *error)
{
    if (engine == NULL)
        return MUSTER_OK;
    engine->is_stopping = true;
    desk_stop(engine->options.desk);
    if (engine->has_thread)
        pthread_join(engine->thread, NULL);
    const muster_status status =
        engine->failure.status != MUSTER_OK ? error_copy(error, &engine->failure) : MUSTER_OK;
    loop_event_free(engine->ending);
    descriptor_close(engine->wakeup);
    free(engine);
    return status;
}
