#include "server/parameters/serve/lost_steps.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/log.h"
#include "server/parameters/serve/progress.h"

static void note_loss(struct parameter_server *server, uint64_t first, uint64_t last)
{
    struct lost_steps *lost_steps = &server->lost_steps;
    const bool is_first = lost_steps->layout != server->layout;
    if (first > last ||
        (!is_first && first >= lost_steps->first_step && last <= lost_steps->last_step))
        return;
    const uint64_t known = is_first ? 0 : lost_steps->last_step - lost_steps->first_step + 1;
    lost_steps->layout = server->layout;
    lost_steps->first_step = is_first ? first : MIN(first, lost_steps->first_step);
    lost_steps->last_step = is_first ? last : MAX(last, lost_steps->last_step);
    server->counters.lost_steps += lost_steps->last_step - lost_steps->first_step + 1 - known;
    log_write(server->options.log, LOG_LEVEL_WARNING,
              "parameters: steps %" PRIu64 " to %" PRIu64 " were lost from shards %" PRIu64
              " to %" PRIu64,
              lost_steps->first_step, lost_steps->last_step, server->own.first,
              server->own.end - 1);
}

static void advance(struct parameter_server *server, struct shard *shard, uint64_t step)
{
    shard->step = MAX(shard->step, step);
    shard->changes++;
    server->changes++;
}

void lost_steps_count_update(struct parameter_server *server)
{
    server->updates = ++server->update_numbers;
    server->changes++;
    EACH_OWN_SHARD (shard, server) {
        shard_revise(shard, (struct shard_revision){server->layout, server->updates, shard->step});
    }
}

/* The revision's step is the last that the shard applied, and not one that it skipped. */
struct shard_revision lost_steps_revision_of_rows(const struct parameter_server *server,
                                                  const struct shard *shard, uint64_t number)
{
    return (struct shard_revision){server->layout, number,
                                   shard->revision_count > 0 ? shard_revision(shard).step
                                                             : shard->step};
}

void lost_steps_count_rows(struct parameter_server *server, uint64_t number)
{
    server->updates = server->updates < number ? number : ++server->update_numbers;
    server->changes++;
    EACH_OWN_SHARD (shard, server) {
        shard->changes++;
        shard_revise(shard, lost_steps_revision_of_rows(server, shard, server->updates));
    }
}

void lost_steps_skip_to(struct parameter_server *server, uint64_t step)
{
    note_loss(server, progress_step_range(server).first + 1, step);
    EACH_OWN_SHARD (shard, server) {
        if (shard->step < step)
            advance(server, shard, step);
    }
}

void lost_steps_skip_pushes(struct parameter_server *server, struct push_range pushes)
{
    uint64_t least = pushes.last_step;
    EACH_OWN_SHARD (shard, server) {
        const uint64_t counted = shard_counted_step(shard, pushes.session);
        if (counted >= pushes.last_step)
            continue;
        least = MIN(least, MAX(counted, pushes.first_step));
        advance(server, shard, pushes.last_step);
        shard_add_receipt(shard,
                          (struct push_receipt){pushes.session, pushes.last_step, shard->changes});
    }
    note_loss(server, least + 1, pushes.last_step);
}

static void add_steps(Muster__V1__ParameterReply *reply, uint64_t first, uint64_t last)
{
    if (last == 0)
        return;
    reply->first_lost_step =
        reply->last_lost_step == 0 ? first : MIN(first, reply->first_lost_step);
    reply->last_lost_step = MAX(last, reply->last_lost_step);
}

static uint64_t last_step_before(const struct shard *shard, uint64_t step)
{
    uint64_t last = 0;
    for (size_t i = 0; i < shard->revision_count; i++) {
        if (shard->revisions[i].step <= step)
            last = MAX(last, shard->revisions[i].step);
    }
    return last;
}

static void compare_revisions(struct worker_connection *connection, const uint8_t *revisions)
{
    Muster__V1__ParameterReply *reply = &connection->reply;
    EACH_OWN_SHARD (shard, connection->server) {
        struct shard_revision seen;
        memcpy(&seen, revisions + shard->index * sizeof seen, sizeof seen);
        if (shard_has_revision(shard, seen))
            continue;
        reply->went_back = true;
        /* A shard from a checkpoint of format 1 has a step, but no revision for it. */
        const uint64_t kept =
            shard->revision_count > 0 ? last_step_before(shard, seen.step) : shard->step;
        /* Asynchronous workers use the same step numbers, so a shard that has the step may still
         * lack a push. In synchronous mode such a shard lacks only rows that were set. */
        if (kept < seen.step || connection->server->is_asynchronous)
            add_steps(reply, MIN(kept + 1, seen.step), seen.step);
    }
}

/* Finds a loss that no worker remembers, from shards whose checkpoints have different steps. Unless
 * the run is a new one, a shard may be one step behind without a loss, because that step's pushes
 * have yet to be sent again. */
static void compare_with_other_shards(struct parameter_server *server, bool is_resuming)
{
    const struct lost_steps *lost_steps = &server->lost_steps;
    if (lost_steps->are_all_new && !is_resuming)
        lost_steps_skip_to(server, lost_steps->furthest_step);
    else if (!server->is_asynchronous && lost_steps->furthest_step > 0)
        lost_steps_skip_to(server, lost_steps->furthest_step - 1);
}

void lost_steps_check_hello(struct worker_connection *connection)
{
    struct parameter_server *server = connection->server;
    const struct lost_steps *lost_steps = &server->lost_steps;
    const Muster__V1__ParameterHello *hello = connection->request->hello;
    Muster__V1__ParameterReply *reply = &connection->reply;
    const bool has_revisions = hello->revisions.len == sizeof connection->revisions;
    reply->has_state = server->options.state != NULL;
    if (has_revisions)
        compare_revisions(connection, hello->revisions.data);
    /* A missing receipt alone proves no loss, since it may have been evicted to make room for
     * others. */
    if (hello->is_resuming && server->is_asynchronous && (reply->went_back || !has_revisions))
        lost_steps_skip_pushes(
            server, (struct push_range){connection->session, hello->first_step, hello->sure_step});
    else if (hello->is_resuming && !server->is_asynchronous)
        lost_steps_skip_to(server, hello->sure_step);
    compare_with_other_shards(server, hello->is_resuming);
    if (reply->went_back && lost_steps->layout != server->layout)
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: shards %" PRIu64 " to %" PRIu64
                  " have gone back from what worker %s saw",
                  server->own.first, server->own.end - 1, connection->node_id);

    /* A worker that was in the job when this server started is told of every loss that the server
     * has found, even if it opens its handle only now. One that joins later never had the lost
     * weights. */
    if (connection->worker->is_expected && !connection->worker->has_said_hello) {
        reply->went_back |= lost_steps->has_damage || lost_steps->layout != 0;
        add_steps(reply, lost_steps->first_step, lost_steps->last_step);
        /* Count a change, so that a new checkpoint is written to replace the damaged one. */
        server->changes += lost_steps->has_damage;
    }
    EACH_OWN_SHARD (shard, server) {
        reply->lacks_shards |= reply->went_back && shard->slices.count == 0;
    }
}

void lost_steps_add_to_reply(struct worker_connection *connection)
{
    const struct parameter_server *server = connection->server;
    Muster__V1__ParameterReply *reply = &connection->reply;
    if (reply->status != MUSTER_OK || server->layout == 0 ||
        server->layout != connection->request->layout)
        return;
    if (server->lost_steps.layout == server->layout)
        add_steps(reply, server->lost_steps.first_step, server->lost_steps.last_step);

    size_t count = 0;
    if (connection->request->kind == KIND(HELLO)) {
        EACH_OWN_SHARD (shard, server) {
            connection->revisions[count++] = shard_revision(shard);
        }
    } else if (server->updates > 0) {
        connection->revisions[count++] = (struct shard_revision){server->layout, server->updates,
                                                                 progress_step_range(server).end};
    }
    reply->revisions = (ProtobufCBinaryData){count * sizeof(struct shard_revision),
                                             (uint8_t *)connection->revisions};
}
