#include "server/federation/core/publish.h"

#include <inttypes.h>
#include <muster/collectives.h>
#include <muster/comm.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/federation/core/checksum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/metrics_file.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/rounds.h"
#include "server/federation/core/state_files.h"

static void log_outcome(struct replica *replica, const struct outcome *outcome)
{
    char loss[40] = "";
    if (outcome->metrics[METRIC_LOSS].weight > 0)
        text_append(loss, sizeof loss, ", loss %.4g", outcome->metrics[METRIC_LOSS].value);
    if (outcome->has_succeeded)
        log_write(replica->options.log, LOG_LEVEL_INFO,
                  "iteration %" PRIu64 " succeeded in %s: %" PRIu32 " updates from %" PRIu32
                  " clients%s",
                  outcome->iteration, text_duration(outcome->duration_ms).text, outcome->accepted,
                  outcome->admitted, loss);
    else
        log_write(replica->options.log, LOG_LEVEL_WARNING, "iteration %" PRIu64 " failed: %s",
                  outcome->iteration, outcome->reason);
}

/* Checks that the servers' latest models are the same, since each server has computed its own. This
 * collective is also the barrier that keeps answers from leaving before every server has stored the
 * state. */
static muster_status compare_models(const struct replica *replica, muster_error *error)
{
    const struct checksum *own = &federation_state_latest(&replica->state)->checksum;
    struct checksum all[LIMIT_SERVERS];
    const muster_status status =
        muster_allgather(replica->world, own, all, sizeof *own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < muster_comm_size(replica->world); rank++) {
        if (!checksum_equals(&all[rank], own))
            return error_set(error, MUSTER_INTERNAL, "server %d has computed another model", rank);
    }
    return status;
}

static muster_status store(struct replica *replica, muster_error *error)
{
    const struct federation_state *state = &replica->state;
    const struct federation_state *before = &replica->stored;
    const uint64_t known =
        before->history_count > 0 ? before->history[before->history_count - 1].attempt : 0;
    replica->state.revision++;
    muster_status status = federation_state_seal(&replica->state, error);
    if (status == MUSTER_OK && before->kept_count == 0)
        status = state_files_store_empty(&replica->options.state_dir, state, error);
    if (status == MUSTER_OK)
        status = state_files_store(&replica->options.state_dir, state, error);
    if (status != MUSTER_OK)
        return status;
    for (size_t i = 0; i < state->history_count; i++) {
        if (state->history[i].attempt > known && before->kept_count > 0)
            log_outcome(replica, &state->history[i]);
    }
    if (state->progress.state == INSTANCE_FINISHED && before->progress.state != INSTANCE_FINISHED)
        log_write(replica->options.log, LOG_LEVEL_INFO, "instance %" PRIu64 " has finished%s",
                  state->progress.instance,
                  state->progress.iteration < (uint64_t)state->plan.rules.iterations
                      ? ": its privacy budget is spent"
                      : "");
    federation_state_copy(&replica->stored, state);
    muster_error warning;
    if (metrics_file_append(&replica->options.state_dir, state, &warning) != MUSTER_OK)
        log_write(replica->options.log, LOG_LEVEL_WARNING, "%s", warning.message);
    return replica->world != NULL ? compare_models(replica, error) : MUSTER_OK;
}

muster_status replica_publish(struct replica *replica, muster_error *error)
{
    const struct rounds *rounds = &replica->rounds;
    const muster_status status = replica->has_changed ? store(replica, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    const int64_t deadline_ms = rounds_deadline_ms(rounds);
    const struct replica_view view = {
        .servers = MAX(muster_comm_size(replica->world), 1),
        .phase = rounds->phase,
        .stage = rounds->stage,
        .answers = rounds->answers,
        .is_held = rounds->is_held,
        .current = rounds->current,
        .begun_ms = rounds->begun_ms + replica->skew_ms,
        .round_end_ms = deadline_ms != DEADLINE_NEVER ? deadline_ms + replica->skew_ms : 0,
        .candidate = replica->candidate.model,
        .note_store = replica->note_store,
    };
    proposal_queue_publish(replica->options.queue, &replica->taken, &view,
                           replica->has_changed ? &replica->state : NULL);
    replica->has_changed = false;
    return MUSTER_OK;
}
