/* A seeded simulation of the federated rounds. Clients, a trusted worker and an operator act on one
 * instance after another, first with random faults (the storm) and then without (the calm). The
 * invariants record who did what and when, and check every answer against that record and the plan
 * alone. */
#pragma once

#include "server/federation/core/rounds.h"

enum {
    CLIENTS = 8,
    MOST_ATTEMPTS = 2048,
    UNSET = -1
};

/* What a client sent. A negative loss stands for none. */
struct sent_update {
    int64_t samples;
    double loss;
};

/* The invariants' record of one attempt. A time is UNSET until its event has happened. */
struct record {
    bool is_admitted[CLIENTS];
    struct sent_update updates[CLIENTS]; /* An update has no samples until it is counted. */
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
    uint64_t first_remembered; /* The first attempt since the rounds were resumed. */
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

/* The situations that a run of seeds must reach, if it is to prove anything. */
enum situation {
    SITUATION_EARLY_START,
    SITUATION_LATE_START,
    SITUATION_SURPLUS,
    SITUATION_SAFE_MODE,
    SITUATION_EARLY_UPDATE,
    SITUATION_LATE_UPDATE,
    SITUATION_REPEAT,
    SITUATION_REPEAT_AFTERWARDS,
    SITUATION_TOO_FEW_CLIENTS,
    SITUATION_NO_UPDATE,
    SITUATION_TOO_FEW_UPDATES,
    SITUATION_STRAGGLERS_LEFT,
    SITUATION_NO_REVIEW,
    SITUATION_APPROVAL,
    SITUATION_END
};

struct sim {
    uint64_t seed;
    uint64_t random;
    bool is_verbose;
    uint64_t *coverage;
    int64_t now_ms;
    bool is_calm;
    int population;
    struct client clients[CLIENTS];
    struct rounds rounds;
    /* The rounds have concluded an attempt that the invariants have yet to see. */
    bool has_conclusion;
    struct outcome conclusion;
    struct invariants invariants;
};

_Noreturn void sim_fail(const struct sim *sim, const char *condition, const char *file, int line);
#define EXPECT(sim, condition)                                                                     \
    ((condition) ? (void)0 : sim_fail(sim, #condition, __FILE__, __LINE__))

/* Call each of the functions from here to invariants_abandon just after giving the rounds the same
 * event. After rounds_check, call invariants_update with a NULL update. */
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

/* Compares every field that the rounds' owner may read with the record. */
void invariants_inspect(struct sim *sim);
