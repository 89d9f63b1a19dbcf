/* Finding out that weights went back, and saying so to the workers.
 *
 * A checkpoint cannot know what came after it, but the workers do. Each says in its hello how far
 * it has pushed, and the latest revision that it has seen of every shard. The first shows which
 * steps were lost, and all workers of this layout hear of that. The second shows whether this
 * worker's own view went back, whoever made the steps, and however long ago. */
#include "server/parameters/parts.h"

#include <inttypes.h>
#include <string.h>

static void note_loss(struct parameter_server *server, uint64_t first, uint64_t last)
{
    struct losses *losses = &server->losses;
    const bool is_first = losses->layout != server->layout;
    if (first > last || (!is_first && first >= losses->first_step && last <= losses->last_step))
        return;
    const uint64_t known = is_first ? 0 : losses->last_step - losses->first_step + 1;
    losses->layout = server->layout;
    losses->first_step = is_first ? first : MIN(first, losses->first_step);
    losses->last_step = is_first ? last : MAX(last, losses->last_step);
    server->tallies.lost_steps += losses->last_step - losses->first_step + 1 - known;
    log_write(server->options.log, LOG_LEVEL_WARNING,
              "parameters: steps %" PRIu64 " to %" PRIu64 " were lost from shards %" PRIu64
              " to %" PRIu64,
              losses->first_step, losses->last_step, server->own.first, server->own.end - 1);
}

static void advance(struct parameter_server *server, struct shard *shard, uint64_t step)
{
    shard->step = MAX(shard->step, step);
    shard->changes++;
    server->changes++;
}

void losses_count_update(struct parameter_server *server)
{
    server->updates = ++server->update_numbers;
    server->changes++;
    EACH_OWN_SHARD (shard, server) {
        shard_revise(shard, (struct revision){server->layout, server->updates, shard->step});
    }
}

/* Its step is the last that the shard applied, and not one that it skipped. */
struct revision losses_revision_of_rows(const struct parameter_server *server,
                                        const struct shard *shard, uint64_t number)
{
    return (struct revision){server->layout, number,
                             shard->revision_count > 0 ? shard_revision(shard).step : shard->step};
}

void losses_count_rows(struct parameter_server *server, uint64_t number)
{
    server->updates = server->updates < number ? number : ++server->update_numbers;
    server->changes++;
    EACH_OWN_SHARD (shard, server) {
        shard->changes++;
        shard_revise(shard, losses_revision_of_rows(server, shard, server->updates));
    }
}

void losses_skip_to(struct parameter_server *server, uint64_t step)
{
    note_loss(server, steps_of_shards(server).first + 1, step);
    EACH_OWN_SHARD (shard, server) {
        if (shard->step < step)
            advance(server, shard, step);
    }
}

void losses_skip_pushes(struct parameter_server *server, struct pushes pushes)
{
    uint64_t least = pushes.last_step;
    EACH_OWN_SHARD (shard, server) {
        const uint64_t counted = shard_counted_step(shard, pushes.session);
        if (counted >= pushes.last_step)
            continue;
        least = MIN(least, MAX(counted, pushes.first_step));
        advance(server, shard, pushes.last_step);
        shard_count(shard, (struct receipt){pushes.session, pushes.last_step, shard->changes});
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

static void compare_revisions(struct attendant *attendant, const uint8_t *revisions)
{
    Muster__V1__ParameterReply *reply = &attendant->reply;
    EACH_OWN_SHARD (shard, attendant->server) {
        struct revision seen;
        memcpy(&seen, revisions + shard->index * sizeof seen, sizeof seen);
        if (shard_has_revision(shard, seen))
            continue;
        reply->went_back = true;
        /* A shard from format 1 has a step, but no revision for it. */
        const uint64_t kept =
            shard->revision_count > 0 ? last_step_before(shard, seen.step) : shard->step;
        /* Asynchronous pushes share their numbers. Otherwise it lacks only rows that were set. */
        if (kept < seen.step || attendant->server->is_asynchronous)
            add_steps(reply, MIN(kept + 1, seen.step), seen.step);
    }
}

/* Checkpoints of different steps show a loss that no worker remembers. But a shard may be one step
 * behind because that step's pushes have yet to be sent again, unless the run is a new one. */
static void compare_with_other_shards(struct parameter_server *server, bool is_resuming)
{
    const struct losses *losses = &server->losses;
    if (losses->are_all_new && !is_resuming)
        losses_skip_to(server, losses->furthest_step);
    else if (!server->is_asynchronous && losses->furthest_step > 0)
        losses_skip_to(server, losses->furthest_step - 1);
}

void losses_greet(struct attendant *attendant)
{
    struct parameter_server *server = attendant->server;
    const struct losses *losses = &server->losses;
    const Muster__V1__ParameterHello *hello = attendant->request->hello;
    Muster__V1__ParameterReply *reply = &attendant->reply;
    const bool has_revisions = hello->revisions.len == sizeof attendant->revisions;
    reply->has_state = server->options.state != NULL;
    if (has_revisions)
        compare_revisions(attendant, hello->revisions.data);
    /* A receipt may be missing only because it made way for others. */
    if (hello->is_resuming && server->is_asynchronous && (reply->went_back || !has_revisions))
        losses_skip_pushes(
            server, (struct pushes){attendant->session, hello->first_step, hello->sure_step});
    else if (hello->is_resuming && !server->is_asynchronous)
        losses_skip_to(server, hello->sure_step);
    compare_with_other_shards(server, hello->is_resuming);
    if (reply->went_back && losses->layout != server->layout)
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: shards %" PRIu64 " to %" PRIu64
                  " have gone back from what worker %s saw",
                  server->own.first, server->own.end - 1, attendant->node_id);

    /* A worker that was in the job when this server started hears of all that the server has found,
     * even if it opens its handle only now. One that joins later never had the lost weights. */
    if (attendant->worker->is_expected && !attendant->worker->has_greeted) {
        reply->went_back |= losses->has_damage || losses->layout != 0;
        add_steps(reply, losses->first_step, losses->last_step);
        /* The next checkpoint may now replace the damaged one. */
        server->changes += losses->has_damage;
    }
    EACH_OWN_SHARD (shard, server) {
        reply->lacks_shards |= reply->went_back && shard->slices.count == 0;
    }
}

void losses_tell(struct attendant *attendant)
{
    const struct parameter_server *server = attendant->server;
    Muster__V1__ParameterReply *reply = &attendant->reply;
    if (reply->status != MUSTER_OK || server->layout == 0 ||
        server->layout != attendant->request->layout)
        return;
    if (server->losses.layout == server->layout)
        add_steps(reply, server->losses.first_step, server->losses.last_step);

    size_t count = 0;
    if (attendant->request->kind == KIND(HELLO)) {
        EACH_OWN_SHARD (shard, server) {
            attendant->revisions[count++] = shard_revision(shard);
        }
    } else if (server->updates > 0) {
        attendant->revisions[count++] =
            (struct revision){server->layout, server->updates, steps_of_shards(server).end};
    }
    reply->revisions =
        (ProtobufCBinaryData){count * sizeof(struct revision), (uint8_t *)attendant->revisions};
}
