/* A federated instance's plan, parsed from its JSON. Errors name the field. */
#pragma once

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/federated/terms.h"

enum plan_optimizer_kind {
    PLAN_AVERAGE,
    PLAN_MOMENTUM,
    PLAN_ADAM
};

struct plan_optimizer {
    int kind;
    double learning_rate;
    double momentum;
    double beta1;
    double beta2;
    double epsilon;
};

/* The part of a plan that governs the rounds. */
struct plan_rules {
    int64_t iterations;
    int64_t clients;
    int64_t threshold;
    int64_t start_window_ms;
    int64_t training_window_ms;
    int64_t update_window_ms;
    int64_t review_window_ms; /* 0 outside hybrid mode. */
    int64_t secure_threshold; /* 0 without secure aggregation. */
    int64_t secure_window_ms;
};

struct plan {
    char name[LIMIT_NAME_BYTES + 1];
    struct plan_rules rules;
    struct plan_optimizer optimizer;
    struct terms terms;
    int64_t keep_models;
    int64_t max_samples;
    char hyperparameters[LIMIT_PLAN_BYTES + 1];
    char text[LIMIT_PLAN_BYTES + 1]; /* The plan as compact JSON, without "model". */
};

/* Parses a plan, after applying `changes`, which is a JSON merge patch or empty. */
muster_status plan_parse(const char *text, const char *changes, struct plan *out,
                         muster_error *error);

/* Reads a plan file. *model gets the path of the plan's model, or is empty if it names none. */
muster_status plan_read(const char *path, struct plan *out, struct path *model,
                        muster_error *error);

/* Refuses a plan that is nested too deeply. It applies only to new instances, since a plan that is
 * already stored may be deeper. */
muster_status plan_check_depth(const struct plan *plan, muster_error *error);
