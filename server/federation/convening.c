/* How the servers of a new world come to one ledger. */
#include "server/federation/council_parts.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/federation/archive.h"

enum {
    COUNCIL_PROTOCOL = 1
};

/* What each says of itself. From the instance to the plan, more is better and earlier counts more.
 * A server that served may be one iteration behind one that stored it and died; never the other way
 * round with two different models, since the one that served would have its own. */
enum {
    CLAIM_PROTOCOL,
    CLAIM_LINEAGE,
    CLAIM_ATTEMPT,
    CLAIM_CALENDAR,
    CLAIM_INSTANCE,
    CLAIM_ITERATION,
    CLAIM_HAS_SERVED,
    CLAIM_REVISION,
    CLAIM_HAS_PLAN,
    CLAIM_END,
    CLAIM_PRIVACY_LOSS = CLAIM_END, /* The bits of a double. */
    CLAIM_WORDS = 16
};

struct claims {
    uint64_t of[LIMIT_SERVERS][CLAIM_WORDS];
    int32_t count;
    int32_t own;
    int32_t source;
};

static muster_status exchange_claims(const struct council *council, struct claims *claims,
                                     muster_error *error)
{
    const struct ledger *ledger = &council->ledger;
    uint64_t own[CLAIM_WORDS] = {
        COUNCIL_PROTOCOL,          ledger->lineage,
        ledger->standing.attempt,  (uint64_t)(clock_now_ms() + clock_calendar_offset_ms()),
        ledger->standing.instance, ledger->standing.iteration,
        council->has_served,       ledger->revision,
        council->initial != NULL,
    };
    memcpy(&own[CLAIM_PRIVACY_LOSS], &ledger->privacy_loss, sizeof(double));
    claims->count = MAX(muster_comm_size(council->world), 1);
    claims->own = MAX(muster_comm_rank(council->world), 0);
    memcpy(claims->of[0], own, sizeof own);
    return council->world != NULL
               ? muster_allgather(council->world, own, claims->of, CLAIM_WORDS, MUSTER_U64, error)
               : MUSTER_OK;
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

static bool is_ahead(const struct claims *claims, const uint64_t *a, const uint64_t *b)
{
    /* However far a stranger has come, it does not overrule them. */
    const int lead =
        weigh_lineage(claims, a[CLAIM_LINEAGE]) - weigh_lineage(claims, b[CLAIM_LINEAGE]);
    if (a[CLAIM_LINEAGE] != 0 && b[CLAIM_LINEAGE] != 0 && lead != 0)
        return lead > 0;
    for (int word = CLAIM_INSTANCE; word < CLAIM_END; word++) {
        if (a[word] != b[word] && (word != CLAIM_HAS_SERVED || a[CLAIM_INSTANCE] > 0))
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
                             "server %d speaks protocol %" PRIu64 ", and this one %d", rank,
                             claims->of[rank][CLAIM_PROTOCOL], COUNCIL_PROTOCOL);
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

static muster_status share_text(struct council *council, const struct claims *claims,
                                muster_error *error)
{
    const bool is_source = claims->own == claims->source;
    struct buffer text = {0};
    muster_gathered *all = NULL;
    muster_status status = is_source ? ledger_write(&council->ledger, &text, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = muster_allgather_bytes(council->world, buffer_data(&text), buffer_size(&text),
                                        &all, error);
    if (status == MUSTER_OK && !is_source)
        status = ledger_read(all->data, all->offsets[claims->count], &council->ledger, error);
    muster_gathered_free(all);
    buffer_fini(&text);
    return status;
}

static void reuse_models(struct ledger *ledger, const struct ledger *stored)
{
    for (size_t i = 0; i < ledger->kept_count; i++) {
        struct kept_model *kept = &ledger->kept[i];
        for (size_t k = 0; kept->model == NULL && k < stored->kept_count; k++) {
            const struct kept_model *own = &stored->kept[k];
            if (own->instance != kept->instance || own->iteration != kept->iteration ||
                own->stamp != kept->stamp)
                continue;
            kept->model = model_hold(own->model);
            if (kept == ledger_latest(ledger) && own == ledger_latest(stored))
                ledger->moments = model_hold(stored->moments);
        }
    }
}

static muster_status share_model(struct council *council, int32_t source, struct model **model,
                                 bool is_latest, muster_error *error)
{
    const bool is_missing = *model == NULL;
    uint8_t is_wanted = is_missing;
    muster_status status =
        muster_allreduce(council->world, &is_wanted, &is_wanted, 1, MUSTER_U8, MUSTER_MAX, error);
    if (status == MUSTER_OK && is_wanted)
        status = model_broadcast(&council->options.workshop, council->world, source, model, error);
    if (status == MUSTER_OK && is_missing && is_latest)
        status = plan_mark_exclusions(&council->ledger.plan, &(*model)->layout, error);
    return status;
}

/* Servers that were never up together may have gone different ways. Training is not thrown away. */
static muster_status rescue_model(const struct council *council, muster_error *error)
{
    const struct workshop *workshop = &council->options.workshop;
    const struct kept_model *own = ledger_latest(&council->stored);
    if (own == NULL || own->iteration == 0 || ledger_descends_from(&council->ledger, own))
        return MUSTER_OK;
    log_write(council->options.log, LOG_LEVEL_WARNING,
              "the other servers went on without this one's model of instance %" PRIu64
              ", iteration %" PRIu64 "%s",
              own->instance, own->iteration,
              workshop->is_durable ? "; it is kept as " SUPERSEDED_NAME : "");
    return archive_set_aside(workshop, own->model, error);
}

static muster_status share_ledger(struct council *council, const struct claims *claims,
                                  muster_error *error)
{
    struct ledger *ledger = &council->ledger;
    muster_status status = share_text(council, claims, error);
    if (status == MUSTER_OK && claims->own != claims->source)
        status = rescue_model(council, error);
    reuse_models(ledger, &council->stored);
    for (size_t i = 0; status == MUSTER_OK && i < ledger->kept_count; i++)
        status = share_model(council, claims->source, &ledger->kept[i].model,
                             i + 1 == ledger->kept_count, error);
    if (status == MUSTER_OK && ledger->optimizer_steps > 0)
        status = share_model(council, claims->source, &ledger->moments, false, error);
    return status;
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
    if (status != MUSTER_OK)
        return status;
    const uint64_t *best = claims->of[claims->source];
    council->calendar_ms = (int64_t)best[CLAIM_CALENDAR];
    if (best[CLAIM_INSTANCE] == 0 && !best[CLAIM_HAS_PLAN])
        return MUSTER_OK;
    if (claims->own == claims->source)
        status = prepare(council, claims, error);
    if (status == MUSTER_OK && council->world != NULL)
        status = share_ledger(council, claims, error);
    council->has_changed = true;
    return status;
}

muster_status council_convene(struct council *council, muster_comm *world, muster_error *error)
{
    struct claims claims;
    council->world = world;
    rounds_resume(&council->rounds, &council->ledger.plan.rules, council->ledger.standing);
    muster_status status = agree(council, &claims, error);
    if (status != MUSTER_OK)
        return status;
    rounds_resume(&council->rounds, &council->ledger.plan.rules, council->ledger.standing);
    status = council_settle(council, error);
    council->has_served |= status == MUSTER_OK;
    return status;
}
