/* How the servers of a new world come to one ledger. */
#include "server/federation/core/council_parts.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/federation/core/state_sync.h"

enum {
    COUNCIL_PROTOCOL = 2
};

/* What each server says of itself. The words from CLAIM_HAS_INSTANCE to CLAIM_END choose the
 * source: more is better, and an earlier word counts more. The term comes before the iteration,
 * because a server that died in the middle of a turn may have stored an iteration that was never
 * published. */
enum {
    CLAIM_PROTOCOL,
    CLAIM_LINEAGE,
    CLAIM_ATTEMPT,
    CLAIM_CALENDAR,
    CLAIM_HAS_SERVED,
    CLAIM_PRIVACY_LOSS, /* The bits of a double. */
    CLAIM_SERVER_ID,
    CLAIM_IS_DURABLE,
    CLAIM_RECOVERED_TERM,
    CLAIM_HAS_INSTANCE,
    CLAIM_IS_CURRENT,
    CLAIM_TERM,
    CLAIM_INSTANCE,
    CLAIM_ITERATION,
    CLAIM_REVISION,
    CLAIM_HAS_PLAN,
    CLAIM_END,
    CLAIM_WORDS = 16 /* The same in every protocol, so that a server can read another's number. */
};

struct claims {
    uint64_t of[LIMIT_SERVERS][CLAIM_WORDS];
    struct present_server servers[LIMIT_SERVERS];
    int32_t count;
    int32_t own;
    int32_t source;
};

static muster_status exchange_claims(const struct council *council, struct claims *claims,
                                     muster_error *error)
{
    const struct ledger *ledger = &council->ledger;
    const bool has_instance = ledger->kept_count > 0;
    uint64_t own[CLAIM_WORDS] = {
        [CLAIM_PROTOCOL] = COUNCIL_PROTOCOL,
        [CLAIM_LINEAGE] = ledger->lineage,
        [CLAIM_ATTEMPT] = ledger->standing.attempt,
        [CLAIM_CALENDAR] = (uint64_t)(clock_now_ms() + clock_calendar_offset_ms()),
        [CLAIM_HAS_SERVED] = council->has_served,
        [CLAIM_SERVER_ID] = council->server_id,
        [CLAIM_IS_DURABLE] = council->options.workshop.is_durable,
        [CLAIM_RECOVERED_TERM] = council->options.recovered_term,
        [CLAIM_HAS_INSTANCE] = has_instance,
        [CLAIM_IS_CURRENT] = has_instance && council->is_current,
        [CLAIM_TERM] = has_instance ? ledger->membership.term : 0,
        [CLAIM_INSTANCE] = ledger->standing.instance,
        [CLAIM_ITERATION] = ledger->standing.iteration,
        [CLAIM_REVISION] = ledger->revision,
        [CLAIM_HAS_PLAN] = council->initial != NULL,
    };
    memcpy(&own[CLAIM_PRIVACY_LOSS], &ledger->privacy_loss, sizeof(double));
    claims->count = MAX(muster_comm_size(council->world), 1);
    claims->own = MAX(muster_comm_rank(council->world), 0);
    memcpy(claims->of[0], own, sizeof own);
    muster_status status =
        council->world != NULL
            ? muster_allgather(council->world, own, claims->of, CLAIM_WORDS, MUSTER_U64, error)
            : MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < claims->count; rank++) {
        muster_member member = {sizeof member, .node_id = ""};
        if (council->world != NULL)
            status = muster_comm_member(council->world, rank, &member, error);
        claims->servers[rank] =
            (struct present_server){claims->of[rank][CLAIM_SERVER_ID], member.node_id,
                                    claims->of[rank][CLAIM_HAS_INSTANCE] != 0};
    }
    return status;
}

/* One that is serving outweighs any number that are not. */
static int weigh_lineage(const struct claims *claims, uint64_t lineage)
{
    int weight = 0;
    for (int32_t rank = 0; rank < claims->count; rank++) {
        if (claims->of[rank][CLAIM_LINEAGE] == lineage)
            weight += claims->of[rank][CLAIM_HAS_SERVED] ? LIMIT_SERVERS : 1;
    }
    return weight;
}

static bool has_first_format(const uint64_t *claim)
{
    return claim[CLAIM_HAS_INSTANCE] && claim[CLAIM_TERM] == 0;
}

static bool is_ahead(const struct claims *claims, const uint64_t *a, const uint64_t *b)
{
    /* However far a stranger has come, it does not overrule them. */
    const int lead =
        weigh_lineage(claims, a[CLAIM_LINEAGE]) - weigh_lineage(claims, b[CLAIM_LINEAGE]);
    if (a[CLAIM_LINEAGE] != 0 && b[CLAIM_LINEAGE] != 0 && lead != 0)
        return lead > 0;
    /* A state of format 1 has no term, so the other may have begun one without waiting for it. */
    if (has_first_format(a) || has_first_format(b)) {
        for (int word = CLAIM_INSTANCE; word <= CLAIM_ITERATION; word++) {
            if (a[word] != b[word])
                return a[word] > b[word];
        }
    }
    for (int word = CLAIM_HAS_INSTANCE; word < CLAIM_END; word++) {
        if (a[word] != b[word])
            return a[word] > b[word];
    }
    return false;
}

static muster_status choose_source(const struct council *council, struct claims *claims,
                                   muster_error *error)
{
    claims->source = 0;
    for (int32_t rank = 0; rank < claims->count; rank++) {
        if (claims->of[rank][CLAIM_PROTOCOL] != COUNCIL_PROTOCOL)
            return error_set(error, MUSTER_UNIMPLEMENTED,
                             "server %d speaks protocol %" PRIu64
                             ", and this one %d; stop all servers, and start them with one release",
                             rank, claims->of[rank][CLAIM_PROTOCOL], COUNCIL_PROTOCOL);
        if (is_ahead(claims, claims->of[rank], claims->of[claims->source]))
            claims->source = rank;
    }
    const uint64_t lineage = council->ledger.lineage;
    if (lineage != 0 && lineage != claims->of[claims->source][CLAIM_LINEAGE])
        return error_set(error, MUSTER_ALREADY_EXISTS,
                         "%s holds another federation than server %d does; move it away, or join "
                         "another job",
                         council->options.workshop.is_durable
                             ? council->options.workshop.directory.text
                             : "this server",
                         claims->source);
    return MUSTER_OK;
}

/* The source's state is the latest if it has been in every world since it last served, or if all
 * members of its term are here. Where no server has an instance, one that was being sent a state
 * when it stopped still knows who has it. */
static bool must_wait(const struct council *council, const struct claims *claims, muster_error *out)
{
    const uint64_t *source = claims->of[claims->source];
    const struct membership *membership = &council->ledger.membership;
    if (source[CLAIM_IS_CURRENT] || (source[CLAIM_HAS_INSTANCE] && claims->own != claims->source))
        return false;
    for (int32_t rank = 0; rank < claims->count; rank++) {
        if (claims->of[rank][CLAIM_RECOVERED_TERM] == membership->term)
            return false;
    }
    return membership_check_present(membership, claims->servers, (size_t)claims->count, out) !=
           MUSTER_OK;
}

/* A collective. If any server must wait, all do, and stay in safe mode for its reason. */
static muster_status decide_on_waiting(struct council *council, const struct claims *claims,
                                       muster_error *error)
{
    muster_error reason;
    const size_t size = must_wait(council, claims, &reason) ? strlen(reason.message) + 1 : 0;
    muster_gathered *all = NULL;
    const muster_status status =
        muster_allgather_bytes(council->world, reason.message, size, &all, error);
    council->is_waiting = status == MUSTER_OK && all->offsets[claims->count] > 0;
    if (council->is_waiting) {
        log_write(council->options.log, LOG_LEVEL_WARNING, "%s", (const char *)all->data);
        desk_close(council->options.desk, (const char *)all->data, &council->taken);
    }
    muster_gathered_free(all);
    return status;
}

/* Servers whose directories were copied from one have one id, and are told apart from here on. */
static void begin_term(struct council *council, const struct claims *claims)
{
    struct membership *membership = &council->ledger.membership;
    membership->count = 0;
    for (int32_t rank = 0; rank < claims->count; rank++) {
        uint64_t id = claims->servers[rank].id;
        for (int32_t other = 0; other < rank; other++)
            id += claims->servers[other].id == claims->servers[rank].id;
        if (rank == claims->own)
            council->ledger.server_id = council->server_id = id;
        membership->term = MAX(membership->term, claims->of[rank][CLAIM_TERM]);
        if (!claims->of[rank][CLAIM_IS_DURABLE])
            continue;
        struct member_server *member = &membership->servers[membership->count++];
        member->id = id;
        TEXT_COPY(member->node_id, claims->servers[rank].node_id);
    }
    membership->term++;
}

/* On the source alone: the others copy the result. */
static muster_status prepare(struct council *council, const struct claims *claims,
                             muster_error *error)
{
    struct ledger *ledger = &council->ledger;
    struct standing *standing = &ledger->standing;
    if (ledger->kept_count == 0) {
        struct model *model;
        const muster_status status =
            model_copy(&council->options.workshop, council->initial, &model, error);
        if (status == MUSTER_OK)
            council_open_instance(council, &council->plan, model);
        return status;
    }
    /* What another has spent is spent, even if its models are given up. */
    for (int32_t rank = 0; rank < claims->count; rank++) {
        double loss;
        memcpy(&loss, &claims->of[rank][CLAIM_PRIVACY_LOSS], sizeof loss);
        if (claims->of[rank][CLAIM_LINEAGE] == ledger->lineage)
            ledger->privacy_loss = MAX(ledger->privacy_loss, loss);
    }
    if (ledger_check_budget(ledger, &ledger->plan.terms.privacy, NULL) != MUSTER_OK)
        standing->state = INSTANCE_FINISHED;
    if (ledger->is_under_way) {
        struct outcome outcome = council->lost;
        if (outcome.attempt != standing->attempt) {
            outcome = outcome_begin(standing->instance, standing->iteration + 1, standing->attempt);
            TEXT_COPY(outcome.reason, "the server stopped while it was under way");
        }
        outcome.end_time_ms = council->calendar_ms;
        ledger_record(ledger, &outcome);
        ledger->is_under_way = false;
        standing->attempt++;
    }
    for (int32_t rank = 0; rank < claims->count; rank++)
        standing->attempt = MAX(standing->attempt, claims->of[rank][CLAIM_ATTEMPT]);
    return MUSTER_OK;
}

static muster_status agree(struct council *council, struct claims *claims, muster_error *error)
{
    muster_status status = exchange_claims(council, claims, error);
    if (status == MUSTER_OK)
        status = choose_source(council, claims, error);
    if (status == MUSTER_OK && council->world != NULL)
        status = decide_on_waiting(council, claims, error);
    if (status != MUSTER_OK || council->is_waiting)
        return status;
    begin_term(council, claims);
    const uint64_t *best = claims->of[claims->source];
    council->calendar_ms = (int64_t)best[CLAIM_CALENDAR];
    if (best[CLAIM_INSTANCE] == 0 && !best[CLAIM_HAS_PLAN])
        return MUSTER_OK;
    if (claims->own == claims->source)
        status = prepare(council, claims, error);
    if (status == MUSTER_OK && council->world != NULL)
        status = state_sync_run(council, claims->source, error);
    council->has_changed = true;
    return status;
}

muster_status council_convene(struct council *council, muster_comm *world, muster_error *error)
{
    struct claims claims;
    council->world = world;
    rounds_resume(&council->rounds, &council->ledger.plan.rules, council->ledger.standing);
    muster_status status = agree(council, &claims, error);
    if (status != MUSTER_OK || council->is_waiting)
        return status;
    rounds_resume(&council->rounds, &council->ledger.plan.rules, council->ledger.standing);
    status = council_settle(council, error);
    council->has_served |= status == MUSTER_OK;
    council->is_current |= status == MUSTER_OK;
    return status;
}

void council_note_joining(struct council *council)
{
    council->is_current = false;
    council_adjourn(council, "the server is waiting for its job to form");
}
