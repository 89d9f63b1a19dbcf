#include "server/federation/core/resume.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <muster/comm.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/federation/core/apply.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/membership.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/publish.h"
#include "server/federation/core/replica_state.h"
#include "server/federation/core/rounds.h"
#include "server/federation/core/state_sync.h"

enum {
    REPLICA_PROTOCOL = 2
};

/* The indexes of the 64-bit words in the summary that each server gives of itself. The words from
 * SUMMARY_HAS_INSTANCE to SUMMARY_END choose the source: they are compared in order, and the higher
 * value wins. The term comes before the iteration, because a server that died in the middle of a
 * turn may have stored an iteration that was never published. */
enum {
    SUMMARY_PROTOCOL,
    SUMMARY_LINEAGE,
    SUMMARY_ATTEMPT,
    SUMMARY_CALENDAR,
    SUMMARY_HAS_SERVED,
    SUMMARY_PRIVACY_LOSS, /* The bits of a double. */
    SUMMARY_SERVER_ID,
    SUMMARY_IS_DURABLE,
    SUMMARY_RECOVERED_TERM,
    SUMMARY_HAS_INSTANCE,
    SUMMARY_IS_CURRENT,
    SUMMARY_TERM,
    SUMMARY_INSTANCE,
    SUMMARY_ITERATION,
    SUMMARY_REVISION,
    SUMMARY_HAS_PLAN,
    SUMMARY_END,
    SUMMARY_WORDS = 16 /* Fixed for all protocols, so that SUMMARY_PROTOCOL can always be read. */
};

struct server_summaries {
    uint64_t of[LIMIT_SERVERS][SUMMARY_WORDS];
    struct present_server servers[LIMIT_SERVERS];
    int32_t count;
    int32_t own;
    int32_t source;
};

static muster_status exchange_summaries(const struct replica *replica,
                                        struct server_summaries *summaries, muster_error *error)
{
    const struct federation_state *state = &replica->state;
    const bool has_instance = state->kept_count > 0;
    uint64_t own[SUMMARY_WORDS] = {
        [SUMMARY_PROTOCOL] = REPLICA_PROTOCOL,
        [SUMMARY_LINEAGE] = state->lineage,
        [SUMMARY_ATTEMPT] = state->progress.attempt,
        [SUMMARY_CALENDAR] = (uint64_t)(clock_now_ms() + clock_calendar_offset_ms()),
        [SUMMARY_HAS_SERVED] = replica->has_served,
        [SUMMARY_SERVER_ID] = replica->server_id,
        [SUMMARY_IS_DURABLE] = replica->options.state_dir.is_durable,
        [SUMMARY_RECOVERED_TERM] = replica->options.recovered_term,
        [SUMMARY_HAS_INSTANCE] = has_instance,
        [SUMMARY_IS_CURRENT] = has_instance && replica->is_current,
        [SUMMARY_TERM] = has_instance ? state->membership.term : 0,
        [SUMMARY_INSTANCE] = state->progress.instance,
        [SUMMARY_ITERATION] = state->progress.iteration,
        [SUMMARY_REVISION] = state->revision,
        [SUMMARY_HAS_PLAN] = replica->initial != NULL,
    };
    memcpy(&own[SUMMARY_PRIVACY_LOSS], &state->privacy_loss, sizeof(double));
    summaries->count = MAX(muster_comm_size(replica->world), 1);
    summaries->own = MAX(muster_comm_rank(replica->world), 0);
    memcpy(summaries->of[0], own, sizeof own);
    muster_status status =
        replica->world != NULL
            ? muster_allgather(replica->world, own, summaries->of, SUMMARY_WORDS, MUSTER_U64, error)
            : MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < summaries->count; rank++) {
        muster_member member = {.size = sizeof member, .node_id = ""};
        if (replica->world != NULL)
            status = muster_comm_member(replica->world, rank, &member, error);
        summaries->servers[rank] =
            (struct present_server){summaries->of[rank][SUMMARY_SERVER_ID], member.node_id,
                                    summaries->of[rank][SUMMARY_HAS_INSTANCE] != 0};
    }
    return status;
}

/* Counts the servers that hold the federation with this id. A server that has been serving
 * outweighs any number that have not. */
static int weigh_lineage(const struct server_summaries *summaries, uint64_t lineage)
{
    int weight = 0;
    for (int32_t rank = 0; rank < summaries->count; rank++) {
        if (summaries->of[rank][SUMMARY_LINEAGE] == lineage)
            weight += summaries->of[rank][SUMMARY_HAS_SERVED] ? LIMIT_SERVERS : 1;
    }
    return weight;
}

static bool has_first_format(const uint64_t *summary)
{
    return summary[SUMMARY_HAS_INSTANCE] && summary[SUMMARY_TERM] == 0;
}

static bool is_ahead(const struct server_summaries *summaries, const uint64_t *a, const uint64_t *b)
{
    /* A server from another federation does not overrule the majority, however far it has come. */
    const int lead =
        weigh_lineage(summaries, a[SUMMARY_LINEAGE]) - weigh_lineage(summaries, b[SUMMARY_LINEAGE]);
    if (a[SUMMARY_LINEAGE] != 0 && b[SUMMARY_LINEAGE] != 0 && lead != 0)
        return lead > 0;
    /* A state of format 1 has no term, and another server may have begun a term without waiting for
     * it. So compare their progress before their terms. */
    if (has_first_format(a) || has_first_format(b)) {
        for (int word = SUMMARY_INSTANCE; word <= SUMMARY_ITERATION; word++) {
            if (a[word] != b[word])
                return a[word] > b[word];
        }
    }
    for (int word = SUMMARY_HAS_INSTANCE; word < SUMMARY_END; word++) {
        if (a[word] != b[word])
            return a[word] > b[word];
    }
    return false;
}

static muster_status choose_source(const struct replica *replica,
                                   struct server_summaries *summaries, muster_error *error)
{
    summaries->source = 0;
    for (int32_t rank = 0; rank < summaries->count; rank++) {
        if (summaries->of[rank][SUMMARY_PROTOCOL] != REPLICA_PROTOCOL)
            return error_set(error, MUSTER_UNIMPLEMENTED,
                             "server %d speaks protocol %" PRIu64
                             ", and this one %d; stop all servers, and start them with one release",
                             rank, summaries->of[rank][SUMMARY_PROTOCOL], REPLICA_PROTOCOL);
        if (is_ahead(summaries, summaries->of[rank], summaries->of[summaries->source]))
            summaries->source = rank;
    }
    const uint64_t lineage = replica->state.lineage;
    if (lineage != 0 && lineage != summaries->of[summaries->source][SUMMARY_LINEAGE])
        return error_set(error, MUSTER_ALREADY_EXISTS,
                         "%s holds another federation than server %d does; move it away, or join "
                         "another job",
                         replica->options.state_dir.is_durable
                             ? replica->options.state_dir.directory.text
                             : "this server",
                         summaries->source);
    return MUSTER_OK;
}

/* Whether an absent server may have a later state than the source. The source's state is the latest
 * if the source has been in every world since it last served, or if all members of its term are
 * here. If no server here has an instance, each checks its own stored membership, because a server
 * that stopped while it was being sent a state still knows which servers have that state. */
static bool must_wait(const struct replica *replica, const struct server_summaries *summaries,
                      muster_error *out)
{
    const uint64_t *source = summaries->of[summaries->source];
    const struct membership *membership = &replica->state.membership;
    if (source[SUMMARY_IS_CURRENT] ||
        (source[SUMMARY_HAS_INSTANCE] && summaries->own != summaries->source))
        return false;
    for (int32_t rank = 0; rank < summaries->count; rank++) {
        if (summaries->of[rank][SUMMARY_RECOVERED_TERM] == membership->term)
            return false;
    }
    return membership_check_present(membership, summaries->servers, (size_t)summaries->count,
                                    out) != MUSTER_OK;
}

/* A collective. If any server must wait, all stay in safe mode, and give that server's reason. */
static muster_status decide_on_waiting(struct replica *replica,
                                       const struct server_summaries *summaries,
                                       muster_error *error)
{
    muster_error reason;
    const size_t size = must_wait(replica, summaries, &reason) ? strlen(reason.message) + 1 : 0;
    muster_gathered *all = NULL;
    const muster_status status =
        muster_allgather_bytes(replica->world, reason.message, size, &all, error);
    replica->is_waiting = status == MUSTER_OK && all->offsets[summaries->count] > 0;
    if (replica->is_waiting) {
        log_write(replica->options.log, LOG_LEVEL_WARNING, "%s", (const char *)all->data);
        proposal_queue_close(replica->options.queue, (const char *)all->data, &replica->taken);
    }
    muster_gathered_free(all);
    return status;
}

/* Makes the durable servers of this world the members of a new term. Servers whose directories are
 * copies of one another have the same id, and get distinct ids here. */
static void begin_term(struct replica *replica, const struct server_summaries *summaries)
{
    struct membership *membership = &replica->state.membership;
    membership->count = 0;
    for (int32_t rank = 0; rank < summaries->count; rank++) {
        uint64_t id = summaries->servers[rank].id;
        for (int32_t other = 0; other < rank; other++)
            id += summaries->servers[other].id == summaries->servers[rank].id;
        if (rank == summaries->own)
            replica->state.server_id = replica->server_id = id;
        membership->term = MAX(membership->term, summaries->of[rank][SUMMARY_TERM]);
        if (!summaries->of[rank][SUMMARY_IS_DURABLE])
            continue;
        struct member_server *member = &membership->servers[membership->count++];
        member->id = id;
        TEXT_COPY(member->node_id, summaries->servers[rank].node_id);
    }
    membership->term++;
}

/* Makes the state with which the term begins. It runs only on the source, and the others copy the
 * result. */
static muster_status prepare(struct replica *replica, const struct server_summaries *summaries,
                             muster_error *error)
{
    struct federation_state *state = &replica->state;
    struct instance_progress *progress = &state->progress;
    if (state->kept_count == 0) {
        struct model *model;
        const muster_status status =
            model_copy(&replica->options.state_dir, replica->initial, &model, error);
        if (status == MUSTER_OK)
            replica_open_instance(replica, &replica->plan, model);
        return status;
    }
    /* Privacy that another server has spent stays spent, even if its models are given up. */
    for (int32_t rank = 0; rank < summaries->count; rank++) {
        double loss;
        memcpy(&loss, &summaries->of[rank][SUMMARY_PRIVACY_LOSS], sizeof loss);
        if (summaries->of[rank][SUMMARY_LINEAGE] == state->lineage)
            state->privacy_loss = MAX(state->privacy_loss, loss);
    }
    if (federation_state_check_budget(state, &state->plan.terms.privacy, NULL) != MUSTER_OK)
        progress->state = INSTANCE_FINISHED;
    if (state->is_under_way) {
        struct outcome outcome = replica->lost;
        if (outcome.attempt != progress->attempt) {
            outcome = outcome_begin(progress->instance, progress->iteration + 1, progress->attempt);
            TEXT_COPY(outcome.reason, "the server stopped while it was under way");
        }
        outcome.end_time_ms = replica->calendar_ms;
        federation_state_record(state, &outcome);
        state->is_under_way = false;
        progress->attempt++;
    }
    for (int32_t rank = 0; rank < summaries->count; rank++)
        progress->attempt = MAX(progress->attempt, summaries->of[rank][SUMMARY_ATTEMPT]);
    return MUSTER_OK;
}

static muster_status agree(struct replica *replica, struct server_summaries *summaries,
                           muster_error *error)
{
    muster_status status = exchange_summaries(replica, summaries, error);
    if (status == MUSTER_OK)
        status = choose_source(replica, summaries, error);
    if (status == MUSTER_OK && replica->world != NULL)
        status = decide_on_waiting(replica, summaries, error);
    if (status != MUSTER_OK || replica->is_waiting)
        return status;
    begin_term(replica, summaries);
    const uint64_t *best = summaries->of[summaries->source];
    replica->calendar_ms = (int64_t)best[SUMMARY_CALENDAR];
    if (best[SUMMARY_INSTANCE] == 0 && !best[SUMMARY_HAS_PLAN])
        return MUSTER_OK;
    if (summaries->own == summaries->source)
        status = prepare(replica, summaries, error);
    if (status == MUSTER_OK && replica->world != NULL)
        status = state_sync_run(replica, summaries->source, error);
    replica->has_changed = true;
    return status;
}

muster_status replica_resume(struct replica *replica, muster_comm *world, muster_error *error)
{
    struct server_summaries summaries;
    replica->world = world;
    rounds_resume(&replica->rounds, &replica->state.plan.rules, replica->state.progress);
    muster_status status = agree(replica, &summaries, error);
    if (status != MUSTER_OK || replica->is_waiting)
        return status;
    rounds_resume(&replica->rounds, &replica->state.plan.rules, replica->state.progress);
    status = replica_publish(replica, error);
    replica->has_served |= status == MUSTER_OK;
    replica->is_current |= status == MUSTER_OK;
    return status;
}
