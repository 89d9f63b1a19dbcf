#include "client/federated/change.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#include "common/federated/gaussian.h"
#include "common/tensor/elements.h"

enum {
    BLOCK = 2048
};

struct conversion {
    const struct terms *terms;
    const struct model_buffer *base;
    const muster_update *update;
    const struct layout *layout;
    double change[BLOCK];
};

/* A run of elements in one of the tensors that are averaged. A zeroed block stands before the
 * first. */
struct block {
    size_t tensor;
    const struct tensor_spec *spec;
    uint64_t first;
    size_t count;
};

static bool find_next(const struct layout *whole, struct block *block)
{
    block->first += block->count;
    for (; block->tensor < whole->count; block->tensor++, block->first = 0) {
        const struct tensor_spec *spec = block->spec = whole->specs[block->tensor];
        block->count = spec->is_excluded ? 0 : (size_t)MIN(spec->count - block->first, BLOCK);
        if (block->count > 0)
            return true;
    }
    return false;
}

static bool load_next(struct conversion *conversion, struct block *block)
{
    if (!find_next(&conversion->base->layout, block))
        return false;
    const struct tensor_spec *spec = block->spec;
    const struct tensor_spec *given = layout_find(conversion->layout, spec->name);
    if (given == NULL) {
        memset(conversion->change, 0, sizeof conversion->change);
        return true;
    }
    const uint8_t *before = conversion->base->model.tensors[spec->position].data;
    const uint8_t *after = conversion->update->tensors[given->position].data;
    elements_subtract(given->dtype, after + block->first * dtype_size(given->dtype), spec->dtype,
                      before + block->first * dtype_size(spec->dtype), conversion->change,
                      block->count);
    return true;
}

/* Returns the largest integer that every client may send without overflowing the sum. */
static int64_t find_largest_word(const struct terms *terms)
{
    return (terms->masking.word_bytes == sizeof(uint32_t) ? INT32_MAX : INT64_MAX) / terms->clients;
}

/* Returns the largest change that masking can carry for this tensor, or infinity if larger changes
 * are clipped anyway. */
static double find_range(const struct conversion *conversion, const struct tensor_spec *spec)
{
    const struct masking *masking = &conversion->terms->masking;
    if (!terms_are_masked(conversion->terms) || terms_are_private(conversion->terms))
        return INFINITY;
    if (spec->is_buffer)
        return MOST_BUFFER_CHANGE;
    return masking->clips ? INFINITY
                          : masking->clip * (double)find_largest_word(conversion->terms) /
                                (double)(masking->levels * conversion->update->samples);
}

static muster_status measure(struct conversion *conversion, struct by_role *squares,
                             muster_error *error)
{
    for (struct block block = {0}; load_next(conversion, &block);) {
        const double range = find_range(conversion, block.spec);
        double *sum = block.spec->is_buffer ? &squares->buffers : &squares->weights;
        for (size_t i = 0; i < block.count; i++) {
            if (fabs(conversion->change[i]) > range)
                return error_set(
                    error, MUSTER_INVALID_ARGUMENT,
                    "element %" PRIu64 " of tensor \"%s\" has changed by %g, and secure "
                    "aggregation carries up to %g; %s",
                    block.first + i, block.spec->name, conversion->change[i], range,
                    block.spec->is_buffer ? "the plan can exclude it"
                                          : "the plan can name it in buffers, or state "
                                            "secure_aggregation.clip");
            *sum += conversion->change[i] * conversion->change[i];
        }
    }
    return MUSTER_OK;
}

static const muster_metric *find_metric(const muster_update *update, const char *name)
{
    for (size_t i = 0; i < update->metric_count; i++) {
        if (strcmp(update->metrics[i].name, name) == 0)
            return &update->metrics[i];
    }
    return NULL;
}

static muster_status check_numbers(const struct terms *terms, const muster_update *update,
                                   muster_error *error)
{
    if (update->samples < 1 || update->samples > terms->max_samples)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "samples is %" PRId64 ": expected 1 to %" PRId64, update->samples,
                         terms->max_samples);
    for (size_t i = 0; i < update->metric_count; i++) {
        const muster_metric *metric = &update->metrics[i];
        if (!(fabs(metric->value) <= MOST_MASKED_METRIC))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "metric \"%s\" is %g: expected a number from %g to %g", metric->name,
                             metric->value, -MOST_MASKED_METRIC, MOST_MASKED_METRIC);
        if (metric->name[0] == '\0' || find_metric(update, metric->name) != metric)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "metric \"%s\" has no name, or is there twice", metric->name);
    }
    return MUSTER_OK;
}

muster_status change_check(const struct terms *terms, const struct model_buffer *base,
                           const muster_update *update, const struct layout *layout,
                           muster_error *error)
{
    if (layout->count == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "there are no tensors");
    if (check_numbers(terms, update, error) != MUSTER_OK ||
        layout_check_part(&base->layout, layout, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    for (size_t i = 0; i < layout->count; i++) {
        const struct tensor_spec *spec = layout->specs[i];
        const struct tensor_spec *own = layout_find(&base->layout, spec->name);
        if (!own->is_excluded &&
            tensor_spec_check(spec, own->narrow_dtype, 0, update->tensors[i].data, spec->count,
                              error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    return MUSTER_OK;
}

/* Turns the changes into integers. Under differential privacy it rounds towards zero, so that the
 * norm cannot grow. */
static void quantise(const struct conversion *conversion, size_t count, int64_t samples,
                     void *words, muster_clipping *clipping)
{
    const struct masking *masking = &conversion->terms->masking;
    const bool is_private = terms_are_private(conversion->terms);
    const double scale = (double)(masking->levels * samples) / masking->clip;
    const int64_t most =
        masking->clips ? masking->levels * samples : find_largest_word(conversion->terms);
    for (size_t i = 0; i < count; i++) {
        const double value = conversion->change[i];
        const bool is_clipped = masking->clips && !(fabs(value) <= masking->clip);
        const double steps = is_private ? trunc(value * scale) : rint(value * scale);
        const int64_t whole = !is_clipped && fabs(steps) < (double)most ? (int64_t)steps
                              : value < 0                               ? -most
                                                                        : most;
        clipping->clipped += is_clipped;
        clipping->largest = MAX(clipping->largest, fabs(value));
        if (masking->word_bytes == sizeof(uint32_t))
            ((uint32_t *)words)[i] = (uint32_t)whole;
        else
            ((uint64_t *)words)[i] = (uint64_t)whole;
    }
}

/* Encodes the block at the pointers in `rest`, and advances them past it. */
static void encode(const struct conversion *conversion, const struct block *block, int64_t samples,
                   struct masked *rest, muster_clipping *clipping)
{
    if (!block->spec->is_buffer) {
        quantise(conversion, block->count, samples, rest->change, clipping);
        rest->change = (uint8_t *)rest->change + block->count * rest->word_bytes;
        return;
    }
    /* measure has checked the range, so only noise can make a change exceed it here. */
    for (size_t i = 0; i < block->count; i++, rest->buffers += BUFFER_WORDS)
        buffer_words_write(
            rest->buffers,
            fmin(fmax(conversion->change[i], -MOST_BUFFER_CHANGE), MOST_BUFFER_CHANGE), samples);
}

static void add_to_base(struct conversion *conversion, const struct block *block)
{
    const muster_dtype dtype = block->spec->dtype;
    uint8_t *data = conversion->base->model.tensors[block->spec->position].data;
    elements_add(dtype, data + block->first * dtype_size(dtype), conversion->change, block->count);
}

static bool convert(struct conversion *conversion, EVP_CIPHER_CTX *noise, int64_t samples,
                    struct by_role scales, struct masked rest, muster_clipping *clipping)
{
    const struct privacy *privacy = &conversion->terms->privacy;
    for (struct block block = {0}; load_next(conversion, &block);) {
        const double scale = block.spec->is_buffer ? scales.buffers : scales.weights;
        for (size_t i = 0; i < block.count; i++)
            conversion->change[i] *= scale;
        if (noise != NULL &&
            !gaussian_add(noise, privacy->l2_clip / privacy->mu, conversion->change, block.count))
            return false;
        if (terms_are_masked(conversion->terms))
            encode(conversion, &block, samples, &rest, clipping);
        else
            add_to_base(conversion, &block);
        clipping->elements += block.count;
    }
    return true;
}

static void write_tally(const struct masking *masking, const muster_update *update, int64_t samples,
                        uint64_t *tally)
{
    memset(tally, 0, MOST_TALLY_WORDS * sizeof *tally);
    tally[TALLY_CLIENTS] = 1;
    tally[TALLY_SAMPLES] = (uint64_t)samples;
    for (size_t i = 0; i < masking->metric_count; i++) {
        const muster_metric *metric = find_metric(update, masking->metrics[i]);
        if (metric != NULL)
            tally_write_metric(tally, i, metric->value, samples);
    }
}

muster_status change_make(const struct terms *terms, struct model_buffer *base,
                          const muster_update *update, const struct layout *layout,
                          const struct masked *to, muster_clipping *clipping, muster_error *error)
{
    struct conversion conversion = {
        .terms = terms, .base = base, .update = update, .layout = layout};
    const bool is_private = terms_are_private(terms);
    const bool is_noisy = terms->privacy.noise == NOISE_ON_CLIENT;
    const int64_t samples = is_private ? 1 : update->samples;
    struct by_role squares = {0};
    if (measure(&conversion, &squares, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    const double norm = sqrt(squares.weights + squares.buffers);
    if (is_private && !isfinite(norm))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the norm of its change overflows");
    const struct by_role scales =
        is_private ? privacy_scale_change(&terms->privacy, squares) : (struct by_role){1, 1};
    *clipping = (muster_clipping){sizeof *clipping, .l2_norm = norm, .l2_scale = scales.weights};

    EVP_CIPHER_CTX *noise = is_noisy ? gaussian_source_new() : NULL;
    const bool has_worked =
        (noise != NULL || !is_noisy) && convert(&conversion, noise, samples, scales,
                                                to != NULL ? *to : (struct masked){0}, clipping);
    EVP_CIPHER_CTX_free(noise);
    OPENSSL_cleanse(&conversion, sizeof conversion);
    if (to != NULL)
        write_tally(&terms->masking, update, samples, to->tally);
    return has_worked ? MUSTER_OK
                      : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
}
