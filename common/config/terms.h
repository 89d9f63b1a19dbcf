/* The part of a plan that protects updates: secure aggregation and differential privacy. Clients
 * are sent it as JSON, and check it with the same code as the server did. */
#pragma once

#include "common/base/limits.h"
#include "common/tensor/layout.h"

struct masking {
    int64_t threshold; /* 0 without secure aggregation. */
    double clip;
    int64_t levels; /* From 0 to the clip, for each sample. */
    size_t word_bytes;
    size_t metric_count;
    char metrics[LIMIT_METRICS][LIMIT_METRIC_NAME_BYTES + 1];
};

enum noise_place {
    NOISE_NONE,
    NOISE_ON_CLIENT,
    NOISE_ON_AGGREGATE
};

struct privacy {
    enum noise_place noise;
    double l2_clip;
    double delta;
    double max_epsilon; /* 0 for no limit. */
    double mu;          /* Of one iteration: l2_clip over the noise's standard deviation. */
};

struct terms {
    int64_t clients;
    int64_t max_samples;
    struct masking masking;
    struct privacy privacy;
    char text[LIMIT_TERMS_BYTES + 1]; /* Empty if there is no protection. */
};

struct section;

/* `needed` is how many updates the plan's other fields ask for. */
void terms_read(struct section *plan, int64_t clients, int64_t needed, int64_t max_samples,
                struct terms *out);

/* From another's `text`. */
muster_status terms_parse(const char *text, struct terms *out, muster_error *error);

static inline bool terms_are_masked(const struct terms *terms)
{
    return terms->masking.threshold > 0;
}

static inline bool terms_are_private(const struct terms *terms)
{
    return terms->privacy.noise != NOISE_NONE;
}
