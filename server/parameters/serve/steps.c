#include "server/parameters/serve/steps.h"

#include <inttypes.h>
#include <muster/node.h>
#include <pthread.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/overflow.h"
#include "server/parameters/core/push.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/serve/lost_steps.h"
#include "server/parameters/serve/progress.h"
#include "server/parameters/serve/request_checks.h"
#include "server/parameters/serve/worker_table.h"

static uint64_t slowest_clock(const struct parameter_server *server, uint64_t otherwise)
{
    uint64_t slowest = UINT64_MAX;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        if (server->worker_table.workers[i]->is_expected)
            slowest = MIN(slowest, server->worker_table.workers[i]->clock);
    }
    return slowest != UINT64_MAX ? slowest : otherwise;
}

static void add_steps_to_reply(struct worker_connection *connection)
{
    const struct index_range steps = progress_step_range(connection->server);
    connection->reply.least_step = steps.first;
    connection->reply.step =
        connection->server->is_asynchronous ? connection->worker->clock : steps.end;
}

void steps_handle_hello(struct worker_connection *connection)
{
    struct parameter_server *server = connection->server;
    struct worker_entry *worker = connection->worker;
    const Muster__V1__ParameterHello *hello = connection->request->hello;
    lost_steps_check_hello(connection);
    if (hello->is_resuming)
        worker->clock = connection->request->step;
    else if (!worker->is_expected)
        worker->clock = slowest_clock(server, progress_step_range(server).end);
    worker->has_said_hello = true;
    add_steps_to_reply(connection);
}

static struct push *waiting_push(const struct worker_entry *worker)
{
    struct worker_connection *connection = worker->connection;
    return connection != NULL && connection->push.state == PUSH_WAITING ? &connection->push : NULL;
}

static struct push_group group_of(const struct parameter_server *server, struct push *const *pushes,
                                  size_t count, uint64_t shards)
{
    return (struct push_group){.pushes = pushes,
                               .count = count,
                               .shards = shards,
                               .own = server->own,
                               .is_asynchronous = server->is_asynchronous};
}

/* Applies the pushes to the shards that have not yet applied this step. A worker may have
 * overwritten rows since the pushes were prepared, so that the step would now overflow. In that
 * case the pushes are withdrawn, and are refused when their workers send them again. */
static void apply(struct parameter_server *server, struct worker_connection *const *pushers,
                  size_t count)
{
    const uint64_t step = pushers[0]->push.step;
    const uint64_t shards = progress_shards_due(pushers[0]);
    if (shards == 0)
        return;
    struct push *pushes[LIMIT_PARAMETER_WORKERS];
    for (size_t i = 0; i < count; i++)
        pushes[i] = &pushers[i]->push;
    const struct push_group group = group_of(server, pushes, count, shards);
    if (overflow_would_occur(&group)) {
        for (size_t i = 0; i < count; i++)
            pushers[i]->push.state = PUSH_NONE;
        pthread_cond_broadcast(&server->connection_wakeup);
        return;
    }
    EACH_OWN_SHARD (shard, server) {
        if ((shards >> shard->index & 1) == 0)
            continue;
        shard->step = MAX(shard->step, step);
        shard->changes++;
        shard->contributors = (uint32_t)count;
        for (size_t i = 0; i < count; i++)
            shard_add_receipt(shard,
                              (struct push_receipt){pushers[i]->session, step, shard->changes});
    }
    lost_steps_count_update(server);
    push_apply(pushes, count, shards);
    server->counters.pushes += count;
}

static void go_on_without(struct parameter_server *server, struct worker_entry *worker,
                          uint64_t step)
{
    worker->is_expected = false;
    server->counters.laggards++;
    log_write(server->options.log, LOG_LEVEL_WARNING,
              "parameters: step %" PRIu64 " goes on without worker %s, after %s", step,
              worker->node_id, text_duration(server->step_timeout_ms).text);
}

/* Releases the pushes whose step every shard has reached. Returns the lowest step of those that
 * still wait, or 0. */
static uint64_t release_applied(struct parameter_server *server)
{
    const uint64_t least = progress_step_range(server).first;
    uint64_t lowest = 0;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        struct push *push = waiting_push(server->worker_table.workers[i]);
        if (push != NULL && push->step <= least)
            push->state = PUSH_DONE;
        else if (push != NULL && (lowest == 0 || push->step < lowest))
            lowest = push->step;
    }
    return lowest;
}

/* The step timeout leaves out the time in which the job is suspended. server->node is valid only
 * while there are connections, and without them there is no step to time. */
static int64_t step_clock_ms(const struct parameter_server *server)
{
    return muster_node_clock_ms(server->connections.count > 0 ? server->node : NULL);
}

/* Applies a synchronous step if every expected worker is waiting, or the step timeout has passed.
 * Returns whether it closed the step. */
static bool close_step(struct parameter_server *server, uint64_t step)
{
    const int64_t now_ms = step_clock_ms(server);
    if (server->step_opened_ms == 0)
        server->step_opened_ms = now_ms;
    const bool is_overdue = now_ms - server->step_opened_ms >= server->step_timeout_ms;

    struct worker_connection *pushers[LIMIT_PARAMETER_WORKERS];
    size_t count = 0;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        struct worker_entry *worker = server->worker_table.workers[i];
        const struct push *push = waiting_push(worker);
        if (push != NULL && push->step == step)
            pushers[count++] = worker->connection;
        if (push == NULL && worker->is_expected && !is_overdue)
            return false;
        if (push == NULL && worker->is_expected)
            go_on_without(server, worker, step);
    }
    if (count == 0)
        return false;
    lost_steps_skip_to(server, step - 1);
    apply(server, pushers, count);
    server->step_opened_ms = 0;
    return true;
}

/* A worker that has not said hello counts as being at step 0, since a server that has just started
 * cannot know how far behind it is. */
static bool is_too_far_behind(const struct parameter_server *server,
                              const struct worker_entry *worker, uint64_t step)
{
    return worker->is_expected &&
           (worker->has_said_hello ? worker->clock : 0) + server->staleness < step;
}

/* Releases each asynchronous push that no expected worker is too far behind. After the step
 * timeout, it stops expecting the workers that are. */
static void review_clocks(struct parameter_server *server)
{
    const struct worker_table *worker_table = &server->worker_table;
    const int64_t now_ms = step_clock_ms(server);
    for (size_t i = 0; i < worker_table->count; i++) {
        struct push *push = waiting_push(worker_table->workers[i]);
        bool is_held = false;
        for (size_t j = 0; push != NULL && !is_held && j < worker_table->count; j++) {
            struct worker_entry *other = worker_table->workers[j];
            /* A worker that is waiting too, or was until lately, is not to blame for the delay. */
            if (is_too_far_behind(server, other, push->step) && waiting_push(other) == NULL &&
                now_ms - MAX(push->arrived_ms, other->released_ms) >= server->step_timeout_ms)
                go_on_without(server, other, push->step);
            is_held = is_too_far_behind(server, other, push->step);
        }
        if (push != NULL && !is_held) {
            push->state = PUSH_DONE;
            worker_table->workers[i]->released_ms = now_ms;
        }
    }
}

void steps_review(struct parameter_server *server)
{
    uint64_t step;
    if (server->layout != 0 && server->is_asynchronous)
        review_clocks(server);
    while (server->layout != 0 && !server->is_asynchronous &&
           (step = release_applied(server)) != 0 && close_step(server, step))
        continue;
    worker_table_prune(&server->worker_table);

    size_t expected = 0;
    size_t waiting = 0;
    bool has_released = false;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        const struct worker_entry *worker = server->worker_table.workers[i];
        expected += worker->is_expected;
        waiting += waiting_push(worker) != NULL;
        has_released |= worker->connection != NULL && worker->connection->push.state == PUSH_DONE;
    }
    if (waiting == 0)
        server->step_opened_ms = 0;
    server->counters.workers = expected;
    server->counters.waiting = waiting;
    if (server->layout != 0)
        server->counters.step = progress_step_range(server).end;
    if (has_released)
        pthread_cond_broadcast(&server->connection_wakeup);
}

void steps_withdraw_all(struct parameter_server *server)
{
    LIST_EACH (struct worker_connection, connection, &server->connections, in_server)
        connection->push.state = PUSH_NONE;
    server->step_opened_ms = 0;
    server->counters.waiting = 0;
    pthread_cond_broadcast(&server->connection_wakeup);
}

/* Checks the connection's push against those that may be applied with it or before it. */
static muster_status check_for_overflow(struct worker_connection *connection, muster_error *error)
{
    const struct parameter_server *server = connection->server;
    struct push *pushes[LIMIT_PARAMETER_WORKERS] = {&connection->push};
    size_t count = 0;
    for (size_t i = 0; i < server->worker_table.count; i++) {
        struct worker_connection *other = server->worker_table.workers[i]->connection;
        if (other == NULL)
            continue;
        struct push *push = &other->push;
        const bool is_unapplied = push->state == PUSH_PREPARED ||
                                  (push->state == PUSH_WAITING && !server->is_asynchronous);
        if (other == connection ||
            (is_unapplied && (server->is_asynchronous || push->step == connection->push.step)))
            pushes[count++] = push;
    }
    const struct push_group group =
        group_of(server, pushes, count, progress_shards_due(connection));
    return overflow_check_push(&connection->push, &group, error);
}

muster_status steps_push(struct worker_connection *connection, muster_error *error)
{
    struct push *push = &connection->push;
    push->step = connection->request->step;
    muster_status status = request_prepare_push(connection, error);
    if (status != MUSTER_OK)
        return status;
    status = check_for_overflow(connection, error);
    if (status != MUSTER_OK) {
        push_unprepare(push, connection->server->own);
        return status;
    }
    push->state = PUSH_PREPARED;
    if (!connection->request->prepares_only)
        return steps_await(connection, error);
    connection->reply.is_pending = connection->reply.is_prepared = true;
    return MUSTER_OK;
}

static void commit(struct worker_connection *connection)
{
    struct parameter_server *server = connection->server;
    struct worker_entry *worker = connection->worker;
    struct push *push = &connection->push;
    push->state = PUSH_WAITING;
    push->arrived_ms = step_clock_ms(server);
    if (server->is_asynchronous)
        apply(server, &connection, 1);

    /* A worker's clock counts its steps. A worker that the steps had gone on without takes the
     * slowest worker's count, since all would otherwise wait for it to catch up. */
    worker->clock =
        MAX(push->step, worker->is_expected ? worker->clock : slowest_clock(server, push->step));
    worker->is_expected = worker->has_pushed = true;
}

static void add_outcome_to_reply(struct worker_connection *connection)
{
    Muster__V1__ParameterReply *reply = &connection->reply;
    reply->was_counted = true;
    reply->contributors = UINT32_MAX;
    EACH_OWN_SHARD (shard, connection->server) {
        reply->was_counted &=
            shard_counted_step(shard, connection->session) >= connection->push.step;
        reply->contributors = MIN(reply->contributors, shard->contributors);
    }
    connection->server->counters.uncounted_pushes += !reply->was_counted;
    connection->push.state = PUSH_NONE;
    add_steps_to_reply(connection);
}

muster_status steps_await(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const struct push *push = &connection->push;
    const int64_t hold_ms = clock_now_ms() + LIMIT_PARAMETER_HOLD_MS;
    if (push->state == PUSH_PREPARED)
        commit(connection);
    steps_review(server);
    for (int64_t now_ms; push->state == PUSH_WAITING && (now_ms = clock_now_ms()) < hold_ms;) {
        const int64_t overdue_ms =
            (server->is_asynchronous ? push->arrived_ms : server->step_opened_ms) +
            server->step_timeout_ms - step_clock_ms(server) + now_ms;
        if (!thread_condition_wait(&server->connection_wakeup, &server->mutex,
                                   overdue_ms > now_ms ? MIN(overdue_ms, hold_ms) : hold_ms))
            steps_review(server);
    }
    if (push->state == PUSH_NONE)
        return error_set(error, MUSTER_UNAVAILABLE, "the push must be sent again");
    connection->reply.is_pending = push->state == PUSH_WAITING;
    if (push->state == PUSH_DONE)
        add_outcome_to_reply(connection);
    return MUSTER_OK;
}
