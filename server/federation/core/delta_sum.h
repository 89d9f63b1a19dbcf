/* The sum of an attempt's updates, if the plan has secure aggregation or differential privacy. It
 * sums the clients' changes from the published model, as masked integers or in f64. The sum borrows
 * the aggregate's memory, and delta_sum_close turns it into that aggregate. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/note_store.h"

struct delta_sum {
    const struct federation_state *state;
    struct aggregate *aggregate;
    uint64_t tally[MOST_TALLY_WORDS];
    uint64_t *buffer_words; /* The sum of the masked buffers, under secure aggregation. */
};

/* Begins a sum. Call aggregate_reset first. `delta_sum` must be zeroed, or have been used
 * before. */
muster_status delta_sum_reset(struct delta_sum *delta_sum, const struct federation_state *state,
                              struct aggregate *aggregate, muster_error *error);
void delta_sum_fini(struct delta_sum *delta_sum);

/* Adds an update that has passed the upload's checks. An unmasked update is clipped here, unless
 * its client has already added noise. */
muster_status delta_sum_add(struct delta_sum *delta_sum, const struct model *update,
                            muster_error *error);

struct update_totals {
    double samples;
    struct metric metrics[LIMIT_METRICS];
    size_t metric_count;
};

struct delta_sum_inputs {
    muster_comm *world; /* NULL for a server that stands alone. */
    struct log *log;
    const struct note_store *note_store; /* The attempt's notes, if the updates are masked. */
    uint32_t updates;
};

/* A collective that adds up the servers' sums, unmasks them, adds any noise, and leaves the mean in
 * every server's aggregate. If the sum cannot be unmasked, all servers get
 * MUSTER_INVALID_ARGUMENT. */
muster_status delta_sum_close(struct delta_sum *delta_sum, const struct delta_sum_inputs *inputs,
                              struct update_totals *out, muster_error *error);
