#include "server/federation/core/attempt.h"

#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/model_step.h"
#include "server/federation/core/note_store.h"

void replica_drop_attempt(struct replica *replica)
{
    model_release(replica->candidate.model);
    model_release(replica->candidate.moments);
    replica->candidate = (struct candidate){0};
    note_store_release(replica->note_store);
    replica->note_store = NULL;
    replica->charged_draws = 0;
}

void replica_charge_privacy(struct replica *replica, int draws)
{
    const double mu = replica->state.plan.terms.privacy.mu;
    for (; replica->charged_draws < draws; replica->charged_draws++) {
        replica->state.privacy_loss += mu * mu;
        replica->has_changed = true;
    }
}

void replica_conclude_attempt(void *context, const struct outcome *concluded)
{
    struct replica *replica = context;
    struct federation_state *state = &replica->state;
    struct outcome outcome = *concluded;
    outcome.end_time_ms = replica->calendar_ms;
    state->progress.state = replica->rounds.state;
    federation_state_record(state, &outcome);
    replica->rounds.state = state->progress.state;
    state->progress.attempt = outcome.attempt + 1;
    state->is_under_way = false;
    replica->has_changed = true;
    if (outcome.has_succeeded) {
        state->progress.iteration = outcome.iteration;
        federation_state_keep(state, model_hold(replica->candidate.model),
                              (uint64_t)replica->calendar_ms);
        model_release(state->moments);
        state->moments = model_hold(replica->candidate.moments);
        state->optimizer_steps += state->moments != NULL;
    }
    replica_drop_attempt(replica);
}
