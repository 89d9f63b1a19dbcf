/* An instance's iterations and their rounds, as a state machine without I/O or a clock. Every
 * server runs a copy, and gives it the same requests in the same order at the same times. An
 * attempt is one try at an iteration, and goes through these phases:
 *
 * idle -> start -> update -> aggregate -> [review] -> idle
 *
 * Under secure aggregation the update phase has five stages, of which the first overlaps the start.
 * Each stage takes only the clients that answered the one before.
 *
 * Only rounds_tick closes a round, so a request is never late merely because it waited in the
 * queue. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/federated/plan.h"

/* The values of instance_state, phase, stage and verdict are those of the protocol's enums. */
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

/* The reply to a caller. `retry_ms` says when to ask again, and `is_repeat` that the request had
 * been accepted before. */
struct answer {
    enum verdict verdict;
    bool is_repeat;
    int64_t retry_ms;
    uint64_t attempt; /* The attempt that was under way, or the next. */
    char message[320];
};

struct metric {
    char name[LIMIT_METRIC_NAME_BYTES + 1];
    double value;
    double weight; /* 0 while nobody has reported the metric. */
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
    int64_t end_time_ms; /* The owner of the struct rounds sets this field and `epsilon`. */
    double epsilon;
};

struct client_table {
    struct index by_name;
    struct list clients;
};

/* The state machine. To initialise it, zero it and set `concluded`, which is called when an attempt
 * ends. The owner may read every field. */
struct rounds {
    void (*concluded)(void *context, const struct outcome *outcome);
    void *context;

    struct plan_rules rules;
    enum instance_state state;
    enum phase phase;
    enum stage stage;
    uint32_t answers;      /* How many clients have answered this stage. */
    uint32_t last_answers; /* How many answered the stage before. */
    bool is_held;          /* The owner sets this to keep new attempts from beginning. */
    struct outcome current;
    int64_t begun_ms;
    int64_t start_closed_ms;
    /* The end of the update or review round, or DEADLINE_NEVER until it opens. */
    int64_t window_end_ms;
    int64_t last_duration_ms;
    struct client_table admitted;
    /* The clients of the previous attempt, if that succeeded. */
    struct client_table last_admitted;
};

struct instance_progress {
    enum instance_state state;
    uint64_t instance;
    uint64_t iteration; /* How many iterations have succeeded. */
    uint64_t attempt;   /* The number of the next attempt. */
};

/* Starts again from that progress. An attempt that is under way is forgotten without a callback. */
void rounds_resume(struct rounds *rounds, const struct plan_rules *rules,
                   struct instance_progress progress);
void rounds_fini(struct rounds *rounds);

/* Answers a client that asks to take part. Returns false if memory ran out, in which case nothing
 * has changed. */
bool rounds_start(struct rounds *rounds, int64_t now_ms, const char *name, struct answer *out);

/* Answers VERDICT_PROCEED if the client's update would count now. */
struct answer rounds_check(struct rounds *rounds, int64_t now_ms, const char *name,
                           uint64_t attempt);

/* Counts a draw of noise by a client that has just been told to proceed. Returns how many different
 * draws the client has offered in this attempt. A `noise_id` of 0 always counts as a new draw. If
 * the count would exceed `most`, this returns 0, and the client is not admitted again until the
 * attempt is over. */
int rounds_count_draw(struct rounds *rounds, const char *name, uint64_t noise_id, int most);

/* What a client reports with its update. The metrics' weights are ignored. */
struct contribution {
    int64_t samples;
    const struct metric *metrics;
    size_t metric_count;
};

/* Records a client's update. It counts if the answer accepts it and is not a repeat. */
struct answer rounds_update(struct rounds *rounds, int64_t now_ms, const char *name,
                            uint64_t attempt, const struct contribution *contribution);

/* Records a client's note for a stage other than the update. It counts if the answer accepts it and
 * is not a repeat. */
struct answer rounds_post(struct rounds *rounds, int64_t now_ms, const char *name, uint64_t attempt,
                          enum stage stage);

/* Sets the samples and the weighted metrics of all masked updates together, once they are
 * unmasked. */
void rounds_unmasked(struct rounds *rounds, double samples, const struct metric *metrics,
                     size_t metric_count);

/* Counts an update that was refused. The client may send another. */
void rounds_reject(struct rounds *rounds, const char *name, uint64_t attempt);

/* Closes the rounds that are full or overdue. If that leads to PHASE_AGGREGATE, the owner computes
 * the model, and then calls rounds_aggregated or rounds_abandon. */
void rounds_tick(struct rounds *rounds, int64_t now_ms);

/* Returns when the open round is overdue, or DEADLINE_NEVER. */
int64_t rounds_deadline_ms(const struct rounds *rounds);

/* Begins the review or, if the plan has none, ends the attempt as a success. */
void rounds_aggregated(struct rounds *rounds, int64_t now_ms);

/* Answers VERDICT_PROCEED if the attempt is under review. */
struct answer rounds_check_review(const struct rounds *rounds, int64_t now_ms, uint64_t attempt);

/* Ends the review, and with it the attempt, as a success. */
struct answer rounds_approve(struct rounds *rounds, int64_t now_ms, uint64_t attempt,
                             const struct metric *metrics, size_t metric_count);

/* Fails the attempt that is under way, if there is one. */
void rounds_abandon(struct rounds *rounds, int64_t now_ms, const char *reason);

/* Enables or disables an instance that has not finished. Disabling abandons the attempt that is
 * under way. */
void rounds_enable(struct rounds *rounds, int64_t now_ms, bool is_enabled);

/* Returns the outcome of an attempt in which nothing has happened yet. */
struct outcome outcome_begin(uint64_t instance, uint64_t iteration, uint64_t attempt);

PRINTF_LIKE(3)
struct answer answer_of(enum verdict verdict, int64_t retry_ms, const char *format, ...);
