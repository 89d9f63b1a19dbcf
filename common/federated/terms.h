/* The terms are the part of a plan that protects updates: secure aggregation and differential
 * privacy. Clients are sent them as JSON, and check them with the same code as the server. */
#pragma once

#include "common/base/limits.h"
#include "common/tensor/layout.h"

struct masking {
    int64_t threshold; /* 0 without secure aggregation. */
    double clip;
    /* Whether changes are clipped, as they are if the plan states a clip or has differential
     * privacy. Otherwise a change beyond `clip` is sent unclipped, as long as it fits the words. */
    bool clips;
    int64_t levels; /* The number of steps from 0 to the clip, for each sample. */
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
    double epsilon; /* The epsilon of one iteration. */
    double l2_clip;
    double delta;
    double max_epsilon; /* 0 for no limit. */
    double mu;          /* For one iteration, l2_clip over the noise's standard deviation. */
};

struct terms {
    int64_t clients;
    int64_t max_samples;
    struct masking masking;
    struct privacy privacy;
    /* The terms as JSON, or empty if there is no protection. */
    char text[LIMIT_TERMS_BYTES + 1];
};

struct json_reader;

/* Reads the terms from a plan. `needed` is how many updates the plan's other fields ask for, which
 * is the default threshold if it is a majority. */
void terms_read(struct json_reader *plan, int64_t clients, int64_t needed, int64_t max_samples,
                struct terms *out);

/* Parses the terms that a server has sent. */
muster_status terms_parse(const char *text, struct terms *out, muster_error *error);

/* Writes the terms that clients are sent with that model. Masking buffers takes protocol 2; all
 * else is still protocol 1, so that earlier clients can take part. Returns false if memory ran
 * out. */
bool terms_write_for_model(const struct terms *terms, const struct layout *model,
                           char out[LIMIT_TERMS_BYTES + 1]);

/* One number for a change's weights, and one for its buffers. */
struct by_role {
    double weights;
    double buffers;
};

/* Returns the factors by which to multiply a change so that its L2 norm is at most `l2_clip`.
 * `squares` holds the sums of the squares of the change's elements. */
struct by_role privacy_scale_change(const struct privacy *privacy, struct by_role squares);

/* Returns the next power of two above a positive number. The last bits of the noise's standard
 * deviation depend on the host's maths library. Rounding up keeps the values that servers derive
 * from it equal on all hosts. */
double privacy_round_up(double number);

static inline bool terms_are_masked(const struct terms *terms)
{
    return terms->masking.threshold > 0;
}

static inline bool terms_are_private(const struct terms *terms)
{
    return terms->privacy.noise != NOISE_NONE;
}
