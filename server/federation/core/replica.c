#include "server/federation/core/replica.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/federated/plan.h"
#include "common/federated/tensor_roles.h"
#include "common/federated/terms.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/apply.h"
#include "server/federation/core/attempt.h"
#include "server/federation/core/delta_sum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/membership.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/replica_state.h"
#include "server/federation/core/rounds.h"
#include "server/federation/core/state_files.h"

/* Returns the name of a protection that `asked` has and `given` lacks, or NULL. */
static const char *find_missing_protection(const struct terms *asked, const struct terms *given)
{
    if (terms_are_masked(asked) && !terms_are_masked(given))
        return "secure_aggregation";
    if (!terms_are_private(asked))
        return NULL;
    if (!terms_are_private(given))
        return "differential_privacy";
    if (asked->privacy.noise == NOISE_ON_CLIENT && given->privacy.noise != NOISE_ON_CLIENT)
        return "noise on the client";
    return asked->privacy.mu < given->privacy.mu ? "more noise" : NULL;
}

/* Checks a plan file that is ignored because the state already has an instance. The first instance
 * was made from that file, so a difference means that someone has edited it. An edit that adds
 * protection is refused, because its author would believe that updates are protected while clients
 * send them as before. */
static muster_status check_unused_plan(const struct replica *replica, muster_error *error)
{
    const char *path = replica->options.plan_path;
    const struct federation_state *state = &replica->state;
    const char *missing = find_missing_protection(&replica->plan.terms, &state->plan.terms);
    if (missing != NULL && state->progress.instance == 1 &&
        state->progress.state != INSTANCE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "plan %.200s asks for %s, which the instance in the state does not have; "
                         "start without --plan, and use `muster fl new --plan`",
                         path, missing);
    if (strcmp(replica->plan.text, state->plan.text) != 0)
        log_write(replica->options.log, LOG_LEVEL_WARNING,
                  "%s is not used, since the state has an instance with another plan; to change "
                  "that, use `muster fl new --plan`",
                  path);
    return MUSTER_OK;
}

static muster_status read_plan(struct replica *replica, muster_error *error)
{
    const char *path = replica->options.plan_path;
    struct path model;
    muster_status status = plan_read(path, &replica->plan, &model, error);
    if (status != MUSTER_OK)
        return status;
    if (replica->state.kept_count > 0)
        return check_unused_plan(replica, error);
    if (replica_check_durable(&replica->plan, replica->options.state_dir.is_durable, error) !=
        MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (model.text[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "plan %s: model is missing: expected the path of a safetensors file",
                         path);
    if (model_open(model.text, &replica->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model", path);
    status = tensor_roles_mark(&replica->plan, &replica->initial->layout, error);
    if (status == MUSTER_OK && model_check(replica->initial, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "plan %s: model %s", path, model.text);
    return status;
}

static muster_status load(struct replica *replica, muster_error *error)
{
    const struct replica_options *options = &replica->options;
    const struct federation_state *stored = &replica->stored;
    const muster_status status =
        state_files_load(&options->state_dir, options->log, &replica->stored, error);
    federation_state_copy(&replica->state, stored);
    replica->server_id = stored->server_id;
    if (status != MUSTER_OK)
        return status;
    if (replica->server_id == 0 && !random_fill(&replica->server_id, sizeof replica->server_id))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    const struct present_server own = {replica->server_id, "", true};
    if (options->stands_alone && options->recovered_term != stored->membership.term &&
        membership_check_present(&stored->membership, &own, 1, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_FAILED_PRECONDITION,
                          "%.200s was one of several servers' states",
                          options->state_dir.directory.text);
    return MUSTER_OK;
}

muster_status replica_new(const struct replica_options *options, struct replica **out,
                          muster_error *error)
{
    struct replica *replica = *out = calloc(1, sizeof *replica);
    if (replica == NULL)
        return error_no_memory(error);
    replica->options = *options;
    replica->rounds = (struct rounds){.concluded = replica_conclude_attempt, .context = replica};
    muster_status status = load(replica, error);
    if (status == MUSTER_OK && options->plan_path != NULL)
        status = read_plan(replica, error);
    if (status != MUSTER_OK) {
        replica_free(replica);
        *out = NULL;
    }
    return status;
}

void replica_free(struct replica *replica)
{
    if (replica == NULL)
        return;
    replica_drop_attempt(replica);
    aggregate_fini(&replica->aggregate);
    delta_sum_fini(&replica->delta_sum);
    rounds_fini(&replica->rounds);
    federation_state_clear(&replica->state);
    federation_state_clear(&replica->stored);
    model_release(replica->initial);
    free(replica);
}

bool replica_hold(struct replica *replica)
{
    replica->rounds.is_held = true;
    return replica->rounds.phase == PHASE_IDLE;
}

void replica_suspend(struct replica *replica, const char *reason)
{
    const struct federation_state *state = &replica->state;
    const uint64_t attempt = replica->stored.progress.attempt;
    if (replica->stored.is_under_way && replica->has_served && replica->lost.attempt != attempt) {
        const bool is_current = replica->rounds.current.attempt == attempt;
        replica->lost = is_current || state->history_count == 0
                            ? replica->rounds.current
                            : state->history[state->history_count - 1];
        replica->lost.has_succeeded = false;
        replica->lost.duration_ms = replica->now_ms - replica->rounds.begun_ms;
        text_escape(replica->lost.reason, sizeof replica->lost.reason, reason);
    }
    replica->world = NULL;
    replica->has_changed = false;
    replica->is_waiting = false;
    replica_drop_attempt(replica);
    federation_state_copy(&replica->state, &replica->stored);
    proposal_queue_close(replica->options.queue, reason, &replica->taken);
}

void replica_note_joining(struct replica *replica)
{
    replica->is_current = false;
    replica_suspend(replica, "the server is waiting for its job to form");
}
