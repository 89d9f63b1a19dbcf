/* An instance's iterations and their rounds, as a state machine without I/O or a clock. Every
 * server runs a copy, and gives it the same requests in the same order at the same times.
 *
 *     idle -> start -> update -> aggregate -> [review] -> idle
 *
 * Under secure aggregation the update phase has five stages, of which the first overlaps the start.
 * Each takes only the clients that answered the one before.
 *
 * Only rounds_tick closes a round, so a request that waited for its turn is never late for that. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/federated/plan.h"

/* These four have the numbers of the protocol's enums. */
enum instance_state {
    INSTANCE_NONE,
    INSTANCE_RUNNING,
    INSTANCE_DISABLED,
    INSTANCE_FINISHED
};
enum phase {
    PHASE_IDLE,
    PHASE_START,
    PHASE_UPDATE,
    PHASE_AGGREGATE,
    PHASE_REVIEW
};
enum stage {
    STAGE_KEYS = 1,
    STAGE_SHARES,
    STAGE_UPDATE,
    STAGE_SIGNATURES,
    STAGE_RECONSTRUCT
};
enum verdict {
    VERDICT_ACCEPTED = 1,
    VERDICT_PROCEED,
    VERDICT_PENDING,
    VERDICT_EARLY,
    VERDICT_LATE,
    VERDICT_SURPLUS,
    VERDICT_SAFE_MODE,
    VERDICT_DISABLED,
    VERDICT_FINISHED
};

enum {
    SAFE_MODE_RETRY_MS = 500
};

struct answer {
    enum verdict verdict;
    bool is_repeat;
    int64_t retry_ms;
    uint64_t attempt; /* The one that was under way, or next. */
    char message[320];
};

struct metric {
    char name[LIMIT_METRIC_NAME_BYTES + 1];
    double value;
    double weight; /* 0 while nobody has given it. */
};

enum {
    METRIC_LOSS,
    METRIC_ACCURACY,
    METRIC_SLOTS = LIMIT_METRICS + 2
};

/* How an attempt went, or is going. */
struct outcome {
    uint64_t instance;
    uint64_t iteration;
    uint64_t attempt;
    bool has_succeeded;
    char reason[256];
    uint32_t admitted;
    uint32_t accepted;
    uint32_t rejected;
    double samples;
    struct metric metrics[METRIC_SLOTS];
    int64_t duration_ms;
    int64_t end_time_ms; /* These two are left to the owner. */
    double epsilon;
};

struct client_table {
    struct index by_name;
    struct list clients;
};

/* Zero it and set the callback. The owner may read all of it. */
struct rounds {
    void (*concluded)(void *context, const struct outcome *outcome);
    void *context;

    struct plan_rules rules;
    enum instance_state state;
    enum phase phase;
    enum stage stage;
    uint32_t answers;      /* To that stage, */
    uint32_t last_answers; /* and to the one before. */
    bool is_held;          /* Set by the owner: no new attempt begins. */
    struct outcome current;
    int64_t begun_ms;
    int64_t start_closed_ms;
    int64_t window_end_ms; /* Of the update or review round; DEADLINE_NEVER until it opens. */
    int64_t last_duration_ms;
    struct client_table admitted;
    struct client_table last_admitted; /* Of the attempt before, if that succeeded. */
};

struct instance_progress {
    enum instance_state state;
    uint64_t instance;
    uint64_t iteration; /* How many have succeeded. */
    uint64_t attempt;   /* The next. */
};

/* Forgets an attempt that is under way, without a callback. */
void rounds_resume(struct rounds *rounds, const struct plan_rules *rules,
                   struct instance_progress progress);
void rounds_fini(struct rounds *rounds);

/* False if memory ran out, and then nothing has changed. */
bool rounds_start(struct rounds *rounds, int64_t now_ms, const char *name, struct answer *out);

/* VERDICT_PROCEED if an update would count now. */
struct answer rounds_check(struct rounds *rounds, int64_t now_ms, const char *name,
                           uint64_t attempt);

/* For a client that has just been told to proceed. Gives how many different noises it has offered
 * in this attempt; an id of 0 differs from all. If that would be more than `most`, it gives 0, and
 * the client is not admitted again until the attempt is over. */
int rounds_count_draw(struct rounds *rounds, const char *name, uint64_t noise_id, int most);

/* It counts if that is accepted and no repeat. The metrics' weights are ignored. */
struct contribution {
    int64_t samples;
    const struct metric *metrics;
    size_t metric_count;
};
struct answer rounds_update(struct rounds *rounds, int64_t now_ms, const char *name,
                            uint64_t attempt, const struct contribution *contribution);

/* For the other stages. It counts if that is accepted and no repeat. */
struct answer rounds_post(struct rounds *rounds, int64_t now_ms, const char *name, uint64_t attempt,
                          enum stage stage);

/* Takes the samples and metrics of all masked updates together, with their weights. */
void rounds_unmasked(struct rounds *rounds, double samples, const struct metric *metrics,
                     size_t metric_count);

/* Notes an update that was refused. The client may send another. */
void rounds_reject(struct rounds *rounds, const char *name, uint64_t attempt);

/* Closes what is full or overdue. In PHASE_AGGREGATE, the owner then computes the model, and calls
 * rounds_aggregated or rounds_abandon. */
void rounds_tick(struct rounds *rounds, int64_t now_ms);
int64_t rounds_deadline_ms(const struct rounds *rounds);
void rounds_aggregated(struct rounds *rounds, int64_t now_ms);

/* VERDICT_PROCEED if the attempt is under review. */
struct answer rounds_check_review(const struct rounds *rounds, int64_t now_ms, uint64_t attempt);

/* Ends the review, with success. */
struct answer rounds_approve(struct rounds *rounds, int64_t now_ms, uint64_t attempt,
                             const struct metric *metrics, size_t metric_count);

/* Fails the attempt that is under way, if there is one. */
void rounds_abandon(struct rounds *rounds, int64_t now_ms, const char *reason);

/* For an instance that is running or disabled. Disabling abandons. */
void rounds_enable(struct rounds *rounds, int64_t now_ms, bool is_enabled);

/* An attempt at which nothing has happened. */
struct outcome outcome_begin(uint64_t instance, uint64_t iteration, uint64_t attempt);

PRINTF_LIKE(3)
struct answer answer_of(enum verdict verdict, int64_t retry_ms, const char *format, ...);
