/* The sum of an attempt's updates under terms. It is a sum of changes from the published model, as
 * masked whole numbers or in f64, and it lies in the aggregate's memory until it becomes that. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/note_store.h"

struct delta_sum {
    const struct federation_state *state;
    struct aggregate *aggregate;
    uint64_t tally[MOST_TALLY_WORDS];
    uint64_t *buffer_words; /* Under masking. */
};

/* After aggregate_reset, on one that is zeroed or was used before. */
muster_status delta_sum_reset(struct delta_sum *delta_sum, const struct federation_state *state,
                              struct aggregate *aggregate, muster_error *error);
void delta_sum_fini(struct delta_sum *delta_sum);

/* The update has passed the intake. One that is not masked is clipped, unless it has its noise. */
muster_status delta_sum_add(struct delta_sum *delta_sum, const struct model *update,
                            muster_error *error);

struct update_totals {
    double samples;
    struct metric metrics[LIMIT_METRICS];
    size_t metric_count;
};

struct delta_sum_inputs {
    muster_comm *world; /* May be NULL. */
    struct log *log;
    const struct note_store *note_store; /* If they are masked. */
    uint32_t updates;
};

/* A collective, which leaves the mean in the aggregate of every server. On all of them alike,
 * MUSTER_INVALID_ARGUMENT says that it could not be unmasked. */
muster_status delta_sum_close(struct delta_sum *delta_sum, const struct delta_sum_inputs *inputs,
                              struct update_totals *out, muster_error *error);
