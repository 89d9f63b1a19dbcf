/* A seeded simulation of the federated rounds. Clients, a trusted worker and an operator act on one
 * instance after another, through a storm and then a calm. A referee writes down who did what and
 * when, and judges every answer from that record and the plan alone. */
#pragma once

#include "server/federation/core/rounds.h"

enum {
    CLIENTS = 8,
    MOST_ATTEMPTS = 2048,
    UNSET = -1
};

/* What a client gave. The loss is absent if it is negative. */
struct sent_update {
    int64_t samples;
    double loss;
};

/* The referee's record of one attempt. A time is UNSET until the thing has happened. */
struct record {
    bool is_admitted[CLIENTS];
    struct sent_update gifts[CLIENTS]; /* Without samples until it is counted. */
    uint32_t rejections;
    double reviewed_loss;
    int64_t first_start_ms;
    int64_t first_update_ms;
    int64_t admissions_closed_ms;
    int64_t updates_closed_ms;
    int64_t aggregated_ms;
    bool has_succeeded;
};

struct invariants {
    struct plan_rules rules;
    uint64_t instance;
    uint64_t successes;
    uint64_t attempt;
    uint64_t first_remembered; /* Attempts before this one were before a resumption. */
    bool is_disabled;
    bool is_held;
    struct record records[MOST_ATTEMPTS];
};

enum step {
    STARTING,
    ANNOUNCING,
    UPLOADING
};

struct client {
    enum step step;
    int64_t due_ms;
    uint64_t attempt;
};

/* What a run of seeds must reach, if it is to prove anything. */
enum sight {
    SIGHT_EARLY_START,
    SIGHT_LATE_START,
    SIGHT_SURPLUS,
    SIGHT_SAFE_MODE,
    SIGHT_EARLY_UPDATE,
    SIGHT_LATE_UPDATE,
    SIGHT_REPEAT,
    SIGHT_REPEAT_AFTERWARDS,
    SIGHT_TOO_FEW_CLIENTS,
    SIGHT_NO_UPDATE,
    SIGHT_TOO_FEW_UPDATES,
    SIGHT_STRAGGLERS_LEFT,
    SIGHT_NO_REVIEW,
    SIGHT_APPROVAL,
    SIGHT_END
};

struct sim {
    uint64_t seed;
    uint64_t random;
    bool is_verbose;
    uint64_t *sights;
    int64_t now_ms;
    bool is_calm;
    int population;
    struct client clients[CLIENTS];
    struct rounds rounds;
    bool has_news; /* The rounds have concluded an attempt, and the referee has yet to see it. */
    struct outcome news;
    struct invariants invariants;
};

_Noreturn void sim_fail(const struct sim *sim, const char *condition, const char *file, int line);
#define EXPECT(sim, condition)                                                                     \
    ((condition) ? (void)0 : sim_fail(sim, #condition, __FILE__, __LINE__))

/* Each is called just after the rounds were given the same. A check has no gift. */
void invariants_resume(struct sim *sim, const struct plan_rules *rules,
                       struct instance_progress progress);
void invariants_start(struct sim *sim, int client, const struct answer *answer);
void invariants_update(struct sim *sim, int client, uint64_t attempt,
                       const struct sent_update *update, const struct answer *answer);
void invariants_reject(struct sim *sim, int client, uint64_t attempt);
void invariants_tick(struct sim *sim);
void invariants_aggregated(struct sim *sim);
void invariants_pull(struct sim *sim, uint64_t attempt, const struct answer *answer);
void invariants_approve(struct sim *sim, uint64_t attempt, double loss,
                        const struct answer *answer);
void invariants_abandon(struct sim *sim, const char *reason);

/* Compares all that the rounds' owner may read. */
void invariants_inspect(struct sim *sim);
