/* The sum of an attempt's updates under terms. It is a sum of changes from the published model, as
 * masked whole numbers or in f64, and it lies in the aggregate's memory until it becomes that. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/board.h"
#include "server/federation/core/ledger.h"

struct changes {
    const struct ledger *ledger;
    struct aggregate *aggregate;
    uint64_t tally[MOST_TALLY_WORDS];
    uint64_t *buffer_words; /* Under masking. */
};

/* After aggregate_reset, on one that is zeroed or was used before. */
muster_status changes_reset(struct changes *changes, const struct ledger *ledger,
                            struct aggregate *aggregate, muster_error *error);
void changes_fini(struct changes *changes);

/* The update has passed the intake. One that is not masked is clipped, unless it has its noise. */
muster_status changes_add(struct changes *changes, const struct model *update, muster_error *error);

struct totals {
    double samples;
    struct metric metrics[LIMIT_METRICS];
    size_t metric_count;
};

struct closing {
    muster_comm *world; /* May be NULL. */
    struct log *log;
    const struct board *board; /* If they are masked. */
    uint32_t updates;
};

/* A collective, which leaves the mean in the aggregate of every server. On all of them alike,
 * MUSTER_INVALID_ARGUMENT says that it could not be unmasked. */
muster_status changes_close(struct changes *changes, const struct closing *closing,
                            struct totals *out, muster_error *error);
