#include "client/federated/change.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/crypto.h>
#include <string.h>

#include "common/secrecy/gaussian.h"
#include "common/tensor/elements.h"

enum {
    BLOCK = 2048
};

struct making {
    const struct terms *terms;
    const struct parcel *base;
    const muster_update *update;
    const struct layout *layout;
    double before[BLOCK];
    double change[BLOCK];
};

/* A run of elements in the tensors that are averaged. A zeroed one stands before the first. */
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

static bool load_next(struct making *making, struct block *block)
{
    if (!find_next(&making->base->layout, block))
        return false;
    const struct tensor_spec *spec = block->spec;
    const struct tensor_spec *given = layout_find(making->layout, spec->name);
    const uint64_t offset = block->first * dtype_size(spec->dtype);
    const uint8_t *before = making->base->model.tensors[spec->position].data;
    const uint8_t *after = given != NULL ? making->update->tensors[given->position].data : before;
    elements_widen(spec->dtype, before + offset, making->before, block->count);
    elements_widen(spec->dtype, after + offset, making->change, block->count);
    for (size_t i = 0; i < block->count; i++)
        making->change[i] -= making->before[i];
    return true;
}

static double measure(struct making *making)
{
    double squares = 0;
    for (struct block block = {0}; load_next(making, &block);) {
        for (size_t i = 0; i < block.count; i++)
            squares += making->change[i] * making->change[i];
    }
    return sqrt(squares);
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

muster_status change_check(const struct terms *terms, const struct parcel *base,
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
        const uint8_t *data = update->tensors[i].data;
        const size_t flaw = elements_find_flaw(spec->dtype, data, spec->count);
        if (flaw < spec->count && !layout_find(&base->layout, spec->name)->is_excluded)
            return error_set(
                error, MUSTER_INVALID_ARGUMENT, "element %zu of tensor \"%s\" is %s", flaw,
                spec->name, elements_name_flaw(spec->dtype, data + flaw * dtype_size(spec->dtype)));
    }
    return MUSTER_OK;
}

/* Under differential privacy it rounds towards zero, so that the norm cannot grow. */
static void quantise(const struct making *making, size_t count, int64_t samples,
                     const struct masked *to, muster_clipping *clipping)
{
    const struct masking *masking = &making->terms->masking;
    const bool is_private = terms_are_private(making->terms);
    const int64_t most = masking->levels * samples;
    const double scale = (double)most / masking->clip;
    for (size_t i = 0; i < count; i++) {
        const double value = making->change[i];
        const bool is_clipped = !(fabs(value) <= masking->clip);
        const double steps = is_private ? trunc(value * scale) : rint(value * scale);
        const int64_t whole = !is_clipped && fabs(steps) < (double)most ? (int64_t)steps
                              : value < 0                               ? -most
                                                                        : most;
        clipping->clipped += is_clipped;
        clipping->largest = MAX(clipping->largest, fabs(value));
        if (to->word_bytes == sizeof(uint32_t))
            ((uint32_t *)to->change)[clipping->elements + i] = (uint32_t)whole;
        else
            ((uint64_t *)to->change)[clipping->elements + i] = (uint64_t)whole;
    }
}

static void add_to_base(struct making *making, const struct block *block)
{
    const muster_dtype dtype = block->spec->dtype;
    uint8_t *data = making->base->model.tensors[block->spec->position].data;
    for (size_t i = 0; i < block->count; i++)
        making->change[i] += making->before[i];
    elements_narrow(dtype, making->change, data + block->first * dtype_size(dtype), block->count);
}

static bool convert(struct making *making, EVP_CIPHER_CTX *noise, int64_t samples,
                    const struct masked *to, muster_clipping *clipping)
{
    const struct privacy *privacy = &making->terms->privacy;
    for (struct block block = {0}; load_next(making, &block);) {
        for (size_t i = 0; i < block.count; i++)
            making->change[i] *= clipping->l2_scale;
        if (noise != NULL &&
            !gaussian_add(noise, privacy->l2_clip / privacy->mu, making->change, block.count))
            return false;
        if (terms_are_masked(making->terms))
            quantise(making, block.count, samples, to, clipping);
        else
            add_to_base(making, &block);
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

muster_status change_make(const struct terms *terms, struct parcel *base,
                          const muster_update *update, const struct layout *layout,
                          const struct masked *to, muster_clipping *clipping, muster_error *error)
{
    struct making making = {terms, base, update, layout};
    const bool is_private = terms_are_private(terms);
    const bool is_noisy = terms->privacy.noise == NOISE_ON_CLIENT;
    const int64_t samples = is_private ? 1 : update->samples;
    *clipping = (muster_clipping){sizeof *clipping, .l2_norm = measure(&making), .l2_scale = 1};
    if (is_private && !isfinite(clipping->l2_norm))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the norm of its change overflows");
    if (is_private && clipping->l2_norm > terms->privacy.l2_clip)
        clipping->l2_scale = terms->privacy.l2_clip / clipping->l2_norm;

    EVP_CIPHER_CTX *noise = is_noisy ? gaussian_source_new() : NULL;
    const bool has_worked =
        (noise != NULL || !is_noisy) && convert(&making, noise, samples, to, clipping);
    EVP_CIPHER_CTX_free(noise);
    OPENSSL_cleanse(&making, sizeof making);
    if (terms_are_masked(terms))
        write_tally(&terms->masking, update, samples, to->tally);
    return has_worked ? MUSTER_OK
                      : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
}
