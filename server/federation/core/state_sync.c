#include "server/federation/core/state_sync.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <muster/comm.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/federated/tensor_roles.h"
#include "server/federation/core/checksum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/state_dir.h"
#include "server/federation/core/state_files.h"

static muster_status share_text(struct replica *replica, bool is_source, muster_error *error)
{
    struct buffer text = {0};
    muster_gathered *all = NULL;
    muster_status status = is_source ? federation_state_seal(&replica->state, error) : MUSTER_OK;
    if (status == MUSTER_OK && is_source)
        status = federation_state_encode(&replica->state, &text, error);
    if (status == MUSTER_OK)
        status = muster_allgather_bytes(replica->world, buffer_data(&text), buffer_size(&text),
                                        &all, error);
    if (status == MUSTER_OK && !is_source)
        status = federation_state_decode(all->data, all->offsets[muster_comm_size(replica->world)],
                                         &replica->state, error);
    muster_gathered_free(all);
    buffer_fini(&text);
    replica->state.server_id = replica->server_id;
    return status;
}

static bool is_same(const struct kept_model *a, const struct kept_model *b)
{
    return a->instance == b->instance && a->iteration == b->iteration &&
           checksum_equals(&a->checksum, &b->checksum);
}

/* Takes from the stored state the models that need not be copied. A model's tensor roles are marked
 * by its instance's plan, so the latest is reused only under the same plan. */
static void reuse_models(struct federation_state *state, const struct federation_state *stored)
{
    const bool has_same_plan = strcmp(state->plan.text, stored->plan.text) == 0;
    for (size_t i = 0; i < state->kept_count; i++) {
        struct kept_model *kept = &state->kept[i];
        for (size_t k = 0; kept->model == NULL && k < stored->kept_count; k++) {
            const struct kept_model *own = &stored->kept[k];
            const bool are_latest =
                kept == federation_state_latest(state) && own == federation_state_latest(stored);
            if (!is_same(own, kept) ||
                (kept == federation_state_latest(state) && !(are_latest && has_same_plan)))
                continue;
            kept->model = model_hold(own->model);
            if (are_latest && checksum_equals(&state->moments_checksum, &stored->moments_checksum))
                state->moments = model_hold(stored->moments);
        }
    }
}

static muster_status share_model(struct replica *replica, int32_t source, struct model **model,
                                 const struct checksum *checksum, muster_error *error)
{
    uint8_t is_wanted = *model == NULL;
    muster_status status =
        muster_allreduce(replica->world, &is_wanted, &is_wanted, 1, MUSTER_U8, MUSTER_MAX, error);
    if (status != MUSTER_OK || !is_wanted)
        return status;
    if (muster_comm_rank(replica->world) == source)
        status = model_verify(*model, error);
    if (status == MUSTER_OK)
        status = model_broadcast(&replica->options.state_dir, replica->world, source, model, error);
    if (status == MUSTER_OK)
        status = model_seal(*model, checksum, error);
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "copy a model from server %d", source);
}

/* After --recover, servers may have diverged. This keeps a copy of a trained model that the
 * source's state does not descend from. */
static muster_status rescue_model(const struct replica *replica, muster_error *error)
{
    const struct state_dir *state_dir = &replica->options.state_dir;
    const struct kept_model *own = federation_state_latest(&replica->stored);
    if (own == NULL || own->iteration == 0 || federation_state_descends_from(&replica->state, own))
        return MUSTER_OK;
    struct path path = {""};
    const muster_status status =
        state_dir->is_durable ? state_files_set_aside(state_dir, own, &path, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        log_write(replica->options.log, LOG_LEVEL_WARNING,
                  "the other servers went on without this one's model of instance %" PRIu64
                  ", iteration %" PRIu64 "%s%s",
                  own->instance, own->iteration, state_dir->is_durable ? "; it is kept as " : "",
                  path.text);
    return status;
}

/* Empties the stored state if the new state's files would replace some that it names, since a crash
 * would then leave state.json and the files inconsistent. Emptying it is safe, because the source
 * still has a complete state. */
static muster_status empty_stored_state_if_needed(struct replica *replica, muster_error *error)
{
    const struct state_dir *state_dir = &replica->options.state_dir;
    if (!state_files_would_overwrite(state_dir, &replica->state))
        return MUSTER_OK;
    const muster_status status = state_files_store_empty(state_dir, &replica->state, error);
    federation_state_clear(&replica->stored);
    replica->stored.membership = replica->state.membership;
    return status;
}

muster_status state_sync_run(struct replica *replica, int32_t source, muster_error *error)
{
    struct federation_state *state = &replica->state;
    const bool is_source = muster_comm_rank(replica->world) == source;
    muster_status status = share_text(replica, is_source, error);
    if (status == MUSTER_OK && !is_source)
        status = rescue_model(replica, error);
    if (status != MUSTER_OK)
        return status;
    reuse_models(state, &replica->stored);
    const struct kept_model *latest = federation_state_latest(state);
    const bool is_marked = latest->model != NULL;
    for (size_t i = 0; status == MUSTER_OK && i < state->kept_count; i++)
        status =
            share_model(replica, source, &state->kept[i].model, &state->kept[i].checksum, error);
    if (status == MUSTER_OK && state->has_moments)
        status = share_model(replica, source, &state->moments, &state->moments_checksum, error);
    if (status == MUSTER_OK && !is_marked &&
        tensor_roles_mark(&state->plan, &latest->model->layout, error) == MUSTER_RESOURCE_EXHAUSTED)
        return MUSTER_RESOURCE_EXHAUSTED;
    return status == MUSTER_OK && !is_source ? empty_stored_state_if_needed(replica, error)
                                             : status;
}
