/* The state of a federation that every server has a copy of, and that outlives a restart. It is
 * stored as the message muster.v1.Ledger, in JSON. */
#pragma once

#include "muster/v1/servers.pb-c.h"
#include "server/federation/core/membership.h"
#include "server/federation/core/model.h"
#include "server/federation/core/rounds.h"

struct kept_model {
    uint64_t instance;
    uint64_t iteration;
    uint64_t stamp;      /* The calendar time at which the model was published. */
    struct model *model; /* The state holds a reference to it. */
    struct checksum checksum;
};

/* A zeroed state has no instance. The struct is too large for a stack. */
struct federation_state {
    /* The federation's id, shared by all states that descend from one first instance. */
    uint64_t lineage;
    uint64_t revision; /* Counts how often the state has been stored. */
    struct instance_progress progress;
    bool is_under_way; /* Clients have been admitted to `progress.attempt`. */
    /* The request that began this instance, to detect a repeat. */
    char request_id[LIMIT_NAME_BYTES + 1];
    struct plan plan;
    /* The sum of mu squared, in Gaussian differential privacy, over all instances. */
    double privacy_loss;
    uint32_t optimizer_steps;
    /* A reference to the optimiser's state for the latest model, or NULL. */
    struct model *moments;
    bool has_moments; /* In a decoded state, says whether there must be a file for `moments`. */
    struct checksum moments_checksum;
    struct membership membership;
    uint64_t server_id;
    struct kept_model kept[LIMIT_KEPT_MODELS]; /* Oldest first. */
    size_t kept_count;
    struct outcome history[LIMIT_HISTORY];
    size_t history_count;
};

/* Releases the state's models, and leaves it without an instance. */
void federation_state_clear(struct federation_state *state);

/* Replaces `to` with a copy that has its own references to the models. */
void federation_state_copy(struct federation_state *to, const struct federation_state *from);

/* Returns the latest model, or NULL if there is no instance. */
const struct kept_model *federation_state_latest(const struct federation_state *state);

/* Whether that model is an ancestor of the state, as far as the state's history reaches back. */
bool federation_state_descends_from(const struct federation_state *state,
                                    const struct kept_model *model);

/* Adds the model of the current iteration, and takes over the caller's reference. It releases the
 * oldest models beyond the plan's limit. */
void federation_state_keep(struct federation_state *state, struct model *model, uint64_t stamp);

/* Seals the state's models, and records their checksums. */
muster_status federation_state_seal(struct federation_state *state, muster_error *error);

/* Returns MUSTER_DATA_LOSS if the latest model or its optimiser's state is damaged. */
muster_status federation_state_verify_latest(const struct federation_state *state,
                                             muster_error *error);

/* Appends the outcome to the history, and finishes the instance if its privacy budget is spent. */
void federation_state_record(struct federation_state *state, const struct outcome *outcome);

/* Returns the epsilon spent so far, at the plan's delta, or 0 if the plan has no differential
 * privacy. */
double federation_state_epsilon(const struct federation_state *state);

/* Fails if one more iteration under those terms would exceed their `max_epsilon`. */
muster_status federation_state_check_budget(const struct federation_state *state,
                                            const struct privacy *privacy, muster_error *error);

/* Appends a sealed state as one line of JSON, with a checksum. */
muster_status federation_state_encode(const struct federation_state *state, struct buffer *to,
                                      muster_error *error);

/* Replaces *out with an encoded state, whose models are not yet open. A wrong checksum gives
 * MUSTER_DATA_LOSS, and a later release's format MUSTER_FAILED_PRECONDITION. */
muster_status federation_state_decode(const uint8_t *text, size_t size,
                                      struct federation_state *out, muster_error *error);

/* Returns reports of the last `count` attempts, in the arena, or NULL if memory ran out. */
Muster__V1__IterationReport **federation_state_report(const struct federation_state *state,
                                                      size_t count, struct arena *arena);
