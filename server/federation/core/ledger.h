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
struct ledger {
    uint64_t lineage; /* The same in all that descend from one first instance. */
    uint64_t revision;
    struct standing standing;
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
void ledger_clear(struct ledger *ledger);
void ledger_copy(struct ledger *to, const struct ledger *from);

/* NULL without an instance. */
const struct kept_model *ledger_latest(const struct ledger *ledger);

/* Whether it came by way of that model, as far as its history reaches back. */
bool ledger_descends_from(const struct ledger *ledger, const struct kept_model *model);

/* Adds the model of the present standing, taking the caller's hold, and lets old ones go. */
void ledger_keep(struct ledger *ledger, struct model *model, uint64_t stamp);

/* Seals its models, and notes their checksums. */
muster_status ledger_seal(struct ledger *ledger, muster_error *error);

/* Gives MUSTER_DATA_LOSS if the latest model or its optimiser's state is damaged. */
muster_status ledger_verify_latest(const struct ledger *ledger, muster_error *error);

/* Also finishes an instance that has spent its privacy budget. */
void ledger_record(struct ledger *ledger, const struct outcome *outcome);

/* What has been spent, at the plan's delta; 0 if the plan has no differential privacy. */
double ledger_epsilon(const struct ledger *ledger);

/* Fails if another iteration under those terms would pass their limit. */
muster_status ledger_check_budget(const struct ledger *ledger, const struct privacy *privacy,
                                  muster_error *error);

/* One line of JSON, from a ledger that is sealed. What is read has no models yet. */
muster_status ledger_write(const struct ledger *ledger, struct buffer *to, muster_error *error);
muster_status ledger_read(const uint8_t *text, size_t size, struct ledger *out,
                          muster_error *error);

/* The last `count` of its history, in the arena. NULL if memory ran out. */
Muster__V1__IterationReport **ledger_report(const struct ledger *ledger, size_t count,
                                            struct arena *arena);
