/* When a push is applied, and when its worker may go on.
 *
 * Servers decide this each for itself. They cannot block each other, because a worker sends its
 * push to all at once, and a synchronous step closes as soon as every expected worker is waiting,
 * whether for that step or a later one. With several servers, the worker first has each prepare the
 * push, which never waits, and commits it only if none refuses. */
#include "server/parameters/parts.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/text.h"

struct stretch steps_of_shards(const struct parameter_server *server)
{
    struct stretch steps = {UINT64_MAX, 0};
    EACH_OWN_SHARD (shard, server) {
        steps.first = MIN(steps.first, shard->step);
        steps.end = MAX(steps.end, shard->step);
    }
    return steps;
}

static uint64_t slowest_clock(const struct parameter_server *server, uint64_t otherwise)
{
    uint64_t slowest = UINT64_MAX;
    for (size_t i = 0; i < server->roster.count; i++) {
        if (server->roster.workers[i]->is_expected)
            slowest = MIN(slowest, server->roster.workers[i]->clock);
    }
    return slowest != UINT64_MAX ? slowest : otherwise;
}

static void tell_steps(struct attendant *attendant)
{
    const struct stretch steps = steps_of_shards(attendant->server);
    attendant->reply.least_step = steps.first;
    attendant->reply.step =
        attendant->server->is_asynchronous ? attendant->worker->clock : steps.end;
}

void steps_greet(struct attendant *attendant)
{
    struct parameter_server *server = attendant->server;
    struct worker *worker = attendant->worker;
    const Muster__V1__ParameterHello *hello = attendant->request->hello;
    losses_greet(attendant);
    if (hello->is_resuming)
        worker->clock = attendant->request->step;
    else if (!worker->is_expected)
        worker->clock = slowest_clock(server, steps_of_shards(server).end);
    worker->has_greeted = true;
    tell_steps(attendant);
}

static struct push *waiting_push(const struct worker *worker)
{
    struct attendant *attendant = worker->attendant;
    return attendant != NULL && attendant->push.state == PUSH_WAITING ? &attendant->push : NULL;
}

uint64_t steps_shards_due(const struct attendant *attendant)
{
    const struct parameter_server *server = attendant->server;
    uint64_t shards = 0;
    EACH_OWN_SHARD (shard, server) {
        if (attendant->push.step >
            (server->is_asynchronous ? shard_counted_step(shard, attendant->session) : shard->step))
            shards |= 1ULL << shard->index;
    }
    return shards;
}

bool steps_has_counted(const struct attendant *attendant, uint64_t step)
{
    EACH_OWN_SHARD (shard, attendant->server) {
        if (shard_counted_step(shard, attendant->session) >= step)
            return true;
    }
    return false;
}

/* To the shards that have not had it. Rows that were set since the pushes were prepared may have
 * made them overflow after all. They are then withdrawn, and refused when they come again. */
static void apply(struct parameter_server *server, struct attendant *const *pushers, size_t count)
{
    const uint64_t step = pushers[0]->push.step;
    const uint64_t shards = steps_shards_due(pushers[0]);
    if (shards == 0)
        return;
    if (overflow_would_occur(pushers, count, shards)) {
        for (size_t i = 0; i < count; i++)
            pushers[i]->push.state = PUSH_NONE;
        pthread_cond_broadcast(&server->has_news);
        return;
    }
    EACH_OWN_SHARD (shard, server) {
        if ((shards >> shard->index & 1) == 0)
            continue;
        shard->step = MAX(shard->step, step);
        shard->changes++;
        shard->contributors = (uint32_t)count;
        for (size_t i = 0; i < count; i++)
            shard_count(shard, (struct receipt){pushers[i]->session, step, shard->changes});
    }
    losses_count_update(server);
    push_apply(pushers, count, shards);
    server->tallies.pushes += count;
}

static void go_on_without(struct parameter_server *server, struct worker *worker, uint64_t step)
{
    worker->is_expected = false;
    server->tallies.laggards++;
    log_write(server->options.log, LOG_LEVEL_WARNING,
              "parameters: step %" PRIu64 " goes on without worker %s, after %s", step,
              worker->node_id, text_duration(server->step_timeout_ms).text);
}

/* Releases the pushes that every shard is past, and gives the lowest step of the others, or 0. */
static uint64_t release_applied(struct parameter_server *server)
{
    const uint64_t least = steps_of_shards(server).first;
    uint64_t lowest = 0;
    for (size_t i = 0; i < server->roster.count; i++) {
        struct push *push = waiting_push(server->roster.workers[i]);
        if (push != NULL && push->step <= least)
            push->state = PUSH_DONE;
        else if (push != NULL && (lowest == 0 || push->step < lowest))
            lowest = push->step;
    }
    return lowest;
}

/* The step timeout leaves out the time in which the job is suspended. The server has a node for as
 * long as it has attendants, and without them there is no step to time. */
static int64_t step_clock_ms(const struct parameter_server *server)
{
    return muster_node_clock_ms(server->attendants.count > 0 ? server->node : NULL);
}

static bool close_step(struct parameter_server *server, uint64_t step)
{
    const int64_t now_ms = step_clock_ms(server);
    if (server->step_opened_ms == 0)
        server->step_opened_ms = now_ms;
    const bool is_overdue = now_ms - server->step_opened_ms >= server->step_timeout_ms;

    struct attendant *pushers[LIMIT_PARAMETER_WORKERS];
    size_t count = 0;
    for (size_t i = 0; i < server->roster.count; i++) {
        struct worker *worker = server->roster.workers[i];
        const struct push *push = waiting_push(worker);
        if (push != NULL && push->step == step)
            pushers[count++] = worker->attendant;
        if (push == NULL && worker->is_expected && !is_overdue)
            return false;
        if (push == NULL && worker->is_expected)
            go_on_without(server, worker, step);
    }
    if (count == 0)
        return false;
    losses_skip_to(server, step - 1);
    apply(server, pushers, count);
    server->step_opened_ms = 0;
    return true;
}

/* A server that has just started cannot know how far behind a worker is. */
static bool is_too_far_behind(const struct parameter_server *server, const struct worker *worker,
                              uint64_t step)
{
    return worker->is_expected &&
           (worker->has_greeted ? worker->clock : 0) + server->staleness < step;
}

static void review_clocks(struct parameter_server *server)
{
    const struct roster *roster = &server->roster;
    const int64_t now_ms = step_clock_ms(server);
    for (size_t i = 0; i < roster->count; i++) {
        struct push *push = waiting_push(roster->workers[i]);
        bool is_held = false;
        for (size_t j = 0; push != NULL && !is_held && j < roster->count; j++) {
            struct worker *other = roster->workers[j];
            /* One that waits itself, or did until lately, is not to blame. */
            if (is_too_far_behind(server, other, push->step) && waiting_push(other) == NULL &&
                now_ms - MAX(push->arrived_ms, other->released_ms) >= server->step_timeout_ms)
                go_on_without(server, other, push->step);
            is_held = is_too_far_behind(server, other, push->step);
        }
        if (push != NULL && !is_held) {
            push->state = PUSH_DONE;
            roster->workers[i]->released_ms = now_ms;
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
    roster_tidy(server);

    size_t expected = 0;
    size_t waiting = 0;
    bool has_released = false;
    for (size_t i = 0; i < server->roster.count; i++) {
        const struct worker *worker = server->roster.workers[i];
        expected += worker->is_expected;
        waiting += waiting_push(worker) != NULL;
        has_released |= worker->attendant != NULL && worker->attendant->push.state == PUSH_DONE;
    }
    if (waiting == 0)
        server->step_opened_ms = 0;
    server->tallies.workers = expected;
    server->tallies.waiting = waiting;
    if (server->layout != 0)
        server->tallies.step = steps_of_shards(server).end;
    if (has_released)
        pthread_cond_broadcast(&server->has_news);
}

void steps_withdraw_all(struct parameter_server *server)
{
    LIST_EACH (struct attendant, attendant, &server->attendants, in_server)
        attendant->push.state = PUSH_NONE;
    server->step_opened_ms = 0;
    server->tallies.waiting = 0;
    pthread_cond_broadcast(&server->has_news);
}

muster_status steps_push(struct attendant *attendant, muster_error *error)
{
    struct push *push = &attendant->push;
    push->step = attendant->request->step;
    muster_status status = push_prepare(attendant, error);
    if (status != MUSTER_OK)
        return status;
    status = overflow_check_push(attendant, error);
    if (status != MUSTER_OK) {
        push_unprepare(attendant);
        return status;
    }
    push->state = PUSH_PREPARED;
    if (!attendant->request->prepares_only)
        return steps_await(attendant, error);
    attendant->reply.is_pending = attendant->reply.is_prepared = true;
    return MUSTER_OK;
}

static void commit(struct attendant *attendant)
{
    struct parameter_server *server = attendant->server;
    struct worker *worker = attendant->worker;
    struct push *push = &attendant->push;
    push->state = PUSH_WAITING;
    push->arrived_ms = step_clock_ms(server);
    if (server->is_asynchronous)
        apply(server, &attendant, 1);

    /* One that was left behind goes on from the slowest, or all would wait for it to catch up. */
    worker->clock =
        MAX(push->step, worker->is_expected ? worker->clock : slowest_clock(server, push->step));
    worker->is_expected = worker->has_pushed = true;
}

static void tell_outcome(struct attendant *attendant)
{
    Muster__V1__ParameterReply *reply = &attendant->reply;
    reply->was_counted = true;
    reply->contributors = UINT32_MAX;
    EACH_OWN_SHARD (shard, attendant->server) {
        reply->was_counted &= shard_counted_step(shard, attendant->session) >= attendant->push.step;
        reply->contributors = MIN(reply->contributors, shard->contributors);
    }
    attendant->server->tallies.uncounted_pushes += !reply->was_counted;
    attendant->push.state = PUSH_NONE;
    tell_steps(attendant);
}

muster_status steps_await(struct attendant *attendant, muster_error *error)
{
    struct parameter_server *server = attendant->server;
    const struct push *push = &attendant->push;
    const int64_t hold_ms = clock_now_ms() + LIMIT_PARAMETER_HOLD_MS;
    if (push->state == PUSH_PREPARED)
        commit(attendant);
    steps_review(server);
    for (int64_t now_ms; push->state == PUSH_WAITING && (now_ms = clock_now_ms()) < hold_ms;) {
        const int64_t overdue_ms =
            (server->is_asynchronous ? push->arrived_ms : server->step_opened_ms) +
            server->step_timeout_ms - step_clock_ms(server) + now_ms;
        if (!thread_condition_wait(&server->has_news, &server->mutex,
                                   overdue_ms > now_ms ? MIN(overdue_ms, hold_ms) : hold_ms))
            steps_review(server);
    }
    if (push->state == PUSH_NONE)
        return error_set(error, MUSTER_UNAVAILABLE, "the push must be sent again");
    attendant->reply.is_pending = push->state == PUSH_WAITING;
    if (push->state == PUSH_DONE)
        tell_outcome(attendant);
    return MUSTER_OK;
}
