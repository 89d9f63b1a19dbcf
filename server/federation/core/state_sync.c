#include "server/federation/core/state_sync.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <string.h>

#include "common/federated/tensor_roles.h"
#include "server/federation/core/archive.h"

static muster_status share_text(struct council *council, bool is_source, muster_error *error)
{
    struct buffer text = {0};
    muster_gathered *all = NULL;
    muster_status status = is_source ? ledger_seal(&council->ledger, error) : MUSTER_OK;
    if (status == MUSTER_OK && is_source)
        status = ledger_write(&council->ledger, &text, error);
    if (status == MUSTER_OK)
        status = muster_allgather_bytes(council->world, buffer_data(&text), buffer_size(&text),
                                        &all, error);
    if (status == MUSTER_OK && !is_source)
        status = ledger_read(all->data, all->offsets[muster_comm_size(council->world)],
                             &council->ledger, error);
    muster_gathered_free(all);
    buffer_fini(&text);
    council->ledger.server_id = council->server_id;
    return status;
}

static bool is_same(const struct kept_model *a, const struct kept_model *b)
{
    return a->instance == b->instance && a->iteration == b->iteration &&
           checksum_equals(&a->checksum, &b->checksum);
}

/* A model's roles are marked by its instance's plan, so the latest is reused only under that plan.
 */
static void reuse_models(struct ledger *ledger, const struct ledger *stored)
{
    const bool has_same_plan = strcmp(ledger->plan.text, stored->plan.text) == 0;
    for (size_t i = 0; i < ledger->kept_count; i++) {
        struct kept_model *kept = &ledger->kept[i];
        for (size_t k = 0; kept->model == NULL && k < stored->kept_count; k++) {
            const struct kept_model *own = &stored->kept[k];
            const bool are_latest = kept == ledger_latest(ledger) && own == ledger_latest(stored);
            if (!is_same(own, kept) ||
                (kept == ledger_latest(ledger) && !(are_latest && has_same_plan)))
                continue;
            kept->model = model_hold(own->model);
            if (are_latest && checksum_equals(&ledger->moments_checksum, &stored->moments_checksum))
                ledger->moments = model_hold(stored->moments);
        }
    }
}

static muster_status share_model(struct council *council, int32_t source, struct model **model,
                                 const struct checksum *checksum, muster_error *error)
{
    uint8_t is_wanted = *model == NULL;
    muster_status status =
        muster_allreduce(council->world, &is_wanted, &is_wanted, 1, MUSTER_U8, MUSTER_MAX, error);
    if (status != MUSTER_OK || !is_wanted)
        return status;
    if (muster_comm_rank(council->world) == source)
        status = model_verify(*model, error);
    if (status == MUSTER_OK)
        status = model_broadcast(&council->options.workshop, council->world, source, model, error);
    if (status == MUSTER_OK)
        status = model_seal(*model, checksum, error);
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "copy a model from server %d", source);
}

/* After --recover, servers may have gone different ways. Training is not thrown away. */
static muster_status rescue_model(const struct council *council, muster_error *error)
{
    const struct workshop *workshop = &council->options.workshop;
    const struct kept_model *own = ledger_latest(&council->stored);
    if (own == NULL || own->iteration == 0 || ledger_descends_from(&council->ledger, own))
        return MUSTER_OK;
    struct path path = {""};
    const muster_status status =
        workshop->is_durable ? archive_set_aside(workshop, own, &path, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        log_write(council->options.log, LOG_LEVEL_WARNING,
                  "the other servers went on without this one's model of instance %" PRIu64
                  ", iteration %" PRIu64 "%s%s",
                  own->instance, own->iteration, workshop->is_durable ? "; it is kept as " : "",
                  path.text);
    return status;
}

/* A file that the stored state names cannot be replaced, since a crash would leave the two at odds.
 * So that state is given up first, which is safe while the source has all of its own. */
static muster_status make_room(struct council *council, muster_error *error)
{
    const struct workshop *workshop = &council->options.workshop;
    if (!archive_would_overwrite(workshop, &council->ledger))
        return MUSTER_OK;
    const muster_status status = archive_store_empty(workshop, &council->ledger, error);
    ledger_clear(&council->stored);
    council->stored.membership = council->ledger.membership;
    return status;
}

muster_status state_sync_run(struct council *council, int32_t source, muster_error *error)
{
    struct ledger *ledger = &council->ledger;
    const bool is_source = muster_comm_rank(council->world) == source;
    muster_status status = share_text(council, is_source, error);
    if (status == MUSTER_OK && !is_source)
        status = rescue_model(council, error);
    if (status != MUSTER_OK)
        return status;
    reuse_models(ledger, &council->stored);
    const struct kept_model *latest = ledger_latest(ledger);
    const bool is_marked = latest->model != NULL;
    for (size_t i = 0; status == MUSTER_OK && i < ledger->kept_count; i++)
        status =
            share_model(council, source, &ledger->kept[i].model, &ledger->kept[i].checksum, error);
    if (status == MUSTER_OK && ledger->has_moments)
        status = share_model(council, source, &ledger->moments, &ledger->moments_checksum, error);
    if (status == MUSTER_OK && !is_marked &&
        tensor_roles_mark(&ledger->plan, &latest->model->layout, error) ==
            MUSTER_RESOURCE_EXHAUSTED)
        return MUSTER_RESOURCE_EXHAUSTED;
    return status == MUSTER_OK && !is_source ? make_room(council, error) : status;
}
