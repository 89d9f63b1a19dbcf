/* All of a federation that outlives a server, and that every server has. */
#pragma once

#include "muster/v1/servers.pb-c.h"
#include "server/federation/core/membership.h"
#include "server/federation/core/model.h"
#include "server/federation/core/rounds.h"

struct kept_model {
    uint64_t instance;
    uint64_t iteration;
    uint64_t stamp;
    struct model *model; /* Held. */
    struct checksum checksum;
};

/* A zeroed one has no instance. It is too large for a stack. */
struct federation_state {
    uint64_t lineage; /* The same in all that descend from one first instance. */
    uint64_t revision;
    struct instance_progress progress;
    bool is_under_way; /* Clients have been admitted to standing.attempt. */
    char request_id[LIMIT_NAME_BYTES + 1];
    struct plan plan;
    double privacy_loss; /* The sum of mu squared, over all instances. */
    uint32_t optimizer_steps;
    struct model *moments; /* The optimiser's state for the latest model. Held, or NULL. */
    bool has_moments;      /* In a ledger that was read, whether there must be such a file. */
    struct checksum moments_checksum;
    struct membership membership;
    uint64_t server_id;
    struct kept_model kept[LIMIT_KEPT_MODELS];
    size_t kept_count;
    struct outcome history[LIMIT_HISTORY];
    size_t history_count;
};

/* Releases its models, and leaves it without an instance. */
void federation_state_clear(struct federation_state *state);
void federation_state_copy(struct federation_state *to, const struct federation_state *from);

/* NULL without an instance. */
const struct kept_model *federation_state_latest(const struct federation_state *state);

/* Whether it came by way of that model, as far as its history reaches back. */
bool federation_state_descends_from(const struct federation_state *state,
                                    const struct kept_model *model);

/* Adds the model of the present standing, taking the caller's hold, and lets old ones go. */
void federation_state_keep(struct federation_state *state, struct model *model, uint64_t stamp);

/* Seals its models, and notes their checksums. */
muster_status federation_state_seal(struct federation_state *state, muster_error *error);

/* Gives MUSTER_DATA_LOSS if the latest model or its optimiser's state is damaged. */
muster_status federation_state_verify_latest(const struct federation_state *state,
                                             muster_error *error);

/* Also finishes an instance that has spent its privacy budget. */
void federation_state_record(struct federation_state *state, const struct outcome *outcome);

/* What has been spent, at the plan's delta; 0 if the plan has no differential privacy. */
double federation_state_epsilon(const struct federation_state *state);

/* Fails if another iteration under those terms would pass their limit. */
muster_status federation_state_check_budget(const struct federation_state *state,
                                            const struct privacy *privacy, muster_error *error);

/* One line of JSON, from a ledger that is sealed. What is read has no models yet. */
muster_status federation_state_encode(const struct federation_state *state, struct buffer *to,
                                      muster_error *error);
muster_status federation_state_decode(const uint8_t *text, size_t size,
                                      struct federation_state *out, muster_error *error);

/* The last `count` of its history, in the arena. NULL if memory ran out. */
Muster__V1__IterationReport **federation_state_report(const struct federation_state *state,
                                                      size_t count, struct arena *arena);
