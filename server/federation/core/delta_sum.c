#include "server/federation/core/delta_sum.h"

#include <inttypes.h>
#include <math.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/federated/gaussian.h"
#include "common/federated/tensor_roles.h"
#include "common/tensor/elements.h"
#include "server/federation/core/unmask.h"

enum {
    BLOCK = 2048
};

static const struct model *base_of(const struct delta_sum *delta_sum)
{
    return federation_state_latest(delta_sum->state)->model;
}

/* Describes the sum as a masked vector. Its weights have no gaps for buffers or excluded tensors,
 * so they fit in the aggregate's sums. */
static struct masked masked_of(struct delta_sum *delta_sum)
{
    struct masked masked =
        masked_measure(&delta_sum->state->plan.terms, &base_of(delta_sum)->layout);
    masked.tally = delta_sum->tally;
    masked.change = delta_sum->aggregate->sums;
    masked.buffers = delta_sum->buffer_words;
    return masked;
}

void delta_sum_fini(struct delta_sum *delta_sum)
{
    free(delta_sum->buffer_words);
    delta_sum->buffer_words = NULL;
}

muster_status delta_sum_reset(struct delta_sum *delta_sum, const struct federation_state *state,
                              struct aggregate *aggregate, muster_error *error)
{
    delta_sum_fini(delta_sum);
    *delta_sum = (struct delta_sum){.state = state, .aggregate = aggregate};
    memset(aggregate->sums, 0, aggregate->elements * sizeof(double));
    if (!terms_are_masked(&state->plan.terms))
        return MUSTER_OK;
    delta_sum->buffer_words = calloc(masked_of(delta_sum).buffer_words + 1, sizeof(uint64_t));
    return delta_sum->buffer_words != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status add_words(const struct model *update, const char *name, void *sum,
                               muster_error *error)
{
    const struct tensor_spec *spec = layout_find(&update->layout, name);
    if (spec == NULL)
        return MUSTER_OK;
    const size_t size = dtype_size(spec->dtype);
    union {
        uint32_t narrow[BLOCK];
        uint64_t wide[BLOCK];
    } words;
    for (uint64_t done = 0; done < spec->count; done += BLOCK) {
        const size_t count = (size_t)MIN(spec->count - done, BLOCK);
        const muster_status status =
            model_read_bytes(update, spec->offset + done * size, &words, count * size, error);
        if (status != MUSTER_OK)
            return status;
        for (size_t i = 0; size == sizeof(uint32_t) && i < count; i++)
            ((uint32_t *)sum)[done + i] += words.narrow[i];
        for (size_t i = 0; size == sizeof(uint64_t) && i < count; i++)
            ((uint64_t *)sum)[done + i] += words.wide[i];
    }
    return MUSTER_OK;
}

static muster_status load_change(const struct model *base, const struct model *update,
                                 const struct tensor_spec *given, uint64_t first, size_t count,
                                 double *out, muster_error *error)
{
    const struct tensor_spec *spec = layout_find(&base->layout, given->name);
    double before[BLOCK];
    double after[BLOCK];
    muster_status status = model_read_elements(base, spec, first, count, before, error);
    if (status == MUSTER_OK)
        status = model_read_elements(update, given, first, count, after, error);
    if (status == MUSTER_OK)
        elements_subtract(given->dtype, after, spec->dtype, before, out, count);
    return status;
}

/* Adds the update's change, times `scales`, to the sum. If `squares` is given, it only adds up the
 * change's squares there. */
static muster_status add_or_measure(struct delta_sum *delta_sum, const struct model *update,
                                    struct by_role scales, struct by_role *squares,
                                    muster_error *error)
{
    const struct model *base = base_of(delta_sum);
    double change[BLOCK];
    for (size_t k = 0; k < update->layout.count; k++) {
        const struct tensor_spec *given = update->layout.specs[k];
        const struct tensor_spec *spec = layout_find(&base->layout, given->name);
        const double scale = spec->is_buffer ? scales.buffers : scales.weights;
        for (uint64_t done = 0; !spec->is_excluded && done < spec->count; done += BLOCK) {
            const size_t count = (size_t)MIN(spec->count - done, BLOCK);
            const muster_status status =
                load_change(base, update, given, done, count, change, error);
            if (status != MUSTER_OK)
                return status;
            double *sums = delta_sum->aggregate->sums + spec->first + done;
            for (size_t i = 0; squares != NULL && i < count; i++)
                *(spec->is_buffer ? &squares->buffers : &squares->weights) += change[i] * change[i];
            for (size_t i = 0; squares == NULL && i < count; i++)
                sums[i] += scale * change[i];
        }
    }
    return MUSTER_OK;
}

muster_status delta_sum_add(struct delta_sum *delta_sum, const struct model *update,
                            muster_error *error)
{
    const struct terms *terms = &delta_sum->state->plan.terms;
    if (terms_are_masked(terms)) {
        muster_status status = add_words(update, "tally", delta_sum->tally, error);
        if (status == MUSTER_OK)
            status = add_words(update, "change", delta_sum->aggregate->sums, error);
        return status == MUSTER_OK ? add_words(update, "buffers", delta_sum->buffer_words, error)
                                   : status;
    }
    struct by_role squares = {0};
    const muster_status status = terms->privacy.noise == NOISE_ON_AGGREGATE
                                     ? add_or_measure(delta_sum, update, squares, &squares, error)
                                     : MUSTER_OK;
    if (status != MUSTER_OK || isinf(squares.weights + squares.buffers))
        return status;
    return add_or_measure(delta_sum, update, privacy_scale_change(&terms->privacy, squares), NULL,
                          error);
}

/* Converts the packed integers to doubles in place. Each double lies at or after its integer, so
 * going backwards overwrites nothing that is still needed. */
static void expand_to_doubles(const struct masked *masked, const struct layout *layout, double step)
{
    uint8_t *memory = masked->change;
    uint64_t left = masked->change_count;
    for (size_t k = layout->count; k-- > 0;) {
        const struct tensor_spec *spec = layout->specs[k];
        for (uint64_t i = spec->is_excluded || spec->is_buffer ? 0 : spec->count; i-- > 0;) {
            int32_t narrow = 0;
            int64_t wide = 0;
            left--;
            if (masked->word_bytes == sizeof narrow)
                memcpy(&narrow, memory + left * sizeof narrow, sizeof narrow);
            else
                memcpy(&wide, memory + left * sizeof wide, sizeof wide);
            const double value = (double)(wide + narrow) * step;
            memcpy(memory + (spec->first + i) * sizeof value, &value, sizeof value);
        }
    }
}

static void read_buffers(const struct masked *masked, const struct layout *layout, double *sums)
{
    const uint64_t *words = masked->buffers;
    for (size_t k = 0; k < layout->count; k++) {
        const struct tensor_spec *spec = layout->specs[k];
        for (uint64_t i = 0; spec->is_buffer && i < spec->count; i++, words += BUFFER_WORDS)
            sums[spec->first + i] = buffer_words_read(words);
    }
}

static muster_status read_tally(const struct delta_sum *delta_sum, uint32_t updates,
                                struct update_totals *out, muster_error *error)
{
    const struct terms *terms = &delta_sum->state->plan.terms;
    const uint64_t samples = delta_sum->tally[TALLY_SAMPLES];
    const uint64_t most = terms_are_private(terms) ? 1 : (uint64_t)terms->max_samples;
    if (delta_sum->tally[TALLY_CLIENTS] != updates || samples < updates || samples > updates * most)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the masks do not cancel: some client's update is not what it should be");
    out->samples = (double)samples;
    for (size_t i = 0; i < terms->masking.metric_count; i++) {
        struct metric *metric = &out->metrics[out->metric_count];
        TEXT_COPY(metric->name, terms->masking.metrics[i]);
        metric->value = tally_read_metric(delta_sum->tally, i, &metric->weight);
        out->metric_count += metric->weight > 0;
    }
    return MUSTER_OK;
}

static muster_status add_up(muster_comm *world, void *sum, uint64_t count, muster_dtype dtype,
                            muster_error *error)
{
    return muster_comm_size(world) > 1
               ? muster_allreduce(world, sum, sum, count, dtype, MUSTER_SUM, error)
               : MUSTER_OK;
}

static muster_status unmask_and_add_up(struct delta_sum *delta_sum,
                                       const struct delta_sum_inputs *inputs,
                                       struct update_totals *out, muster_error *error)
{
    const struct masking *masking = &delta_sum->state->plan.terms.masking;
    const struct masked sum = masked_of(delta_sum);
    muster_status status =
        unmask_sum(inputs->note_store, (size_t)masking->threshold,
                   (size_t)MAX(muster_comm_rank(inputs->world), 0),
                   (size_t)MAX(muster_comm_size(inputs->world), 1), &sum, inputs->log, error);
    if (status == MUSTER_OK)
        status = add_up(inputs->world, sum.tally, sum.tally_count, MUSTER_U64, error);
    if (status == MUSTER_OK)
        status = add_up(inputs->world, sum.change, sum.change_count,
                        sum.word_bytes == sizeof(uint32_t) ? MUSTER_U32 : MUSTER_U64, error);
    if (status == MUSTER_OK)
        status = add_up(inputs->world, sum.buffers, sum.buffer_words, MUSTER_U64, error);
    if (status == MUSTER_OK)
        status = read_tally(delta_sum, inputs->updates, out, error);
    if (status != MUSTER_OK)
        return status;
    expand_to_doubles(&sum, &base_of(delta_sum)->layout, masking->clip / (double)masking->levels);
    read_buffers(&sum, &base_of(delta_sum)->layout, delta_sum->aggregate->sums);
    return MUSTER_OK;
}

/* One server draws the noise and broadcasts the result, so that all publish the same model. */
static muster_status add_noise(struct delta_sum *delta_sum, muster_comm *world, muster_error *error)
{
    const struct privacy *privacy = &delta_sum->state->plan.terms.privacy;
    struct aggregate *aggregate = delta_sum->aggregate;
    if (muster_comm_rank(world) <= 0) {
        EVP_CIPHER_CTX *source = gaussian_source_new();
        const bool is_added = source != NULL && gaussian_add(source, privacy->l2_clip / privacy->mu,
                                                             aggregate->sums, aggregate->elements);
        EVP_CIPHER_CTX_free(source);
        if (!is_added)
            return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    }
    return muster_comm_size(world) > 1
               ? muster_broadcast(world, aggregate->sums, aggregate->elements, MUSTER_F64, 0, error)
               : MUSTER_OK;
}

/* Returns the floor for a variance buffer, such as batch norm's. Noise can carry a variance to zero
 * or below, and a model divides by its root. The floor is about the size of the noise, since
 * anything smaller cannot be told apart from noise. */
static double find_least_variance(const struct privacy *privacy, double samples)
{
    if (privacy->noise == NOISE_NONE)
        return 0;
    const double divisor = privacy->noise == NOISE_ON_CLIENT ? sqrt(samples) : samples;
    return privacy_round_up(privacy->l2_clip / privacy->mu / divisor) / 2;
}

/* Turns the sum of the changes into the mean that an aggregate holds, with a weight of 1. */
static muster_status add_to_base(struct delta_sum *delta_sum, double samples, muster_error *error)
{
    const struct model *base = base_of(delta_sum);
    const double least = find_least_variance(&delta_sum->state->plan.terms.privacy, samples);
    double raw[BLOCK];
    double before[BLOCK];
    for (size_t k = 0; k < base->layout.count; k++) {
        const struct tensor_spec *spec = base->layout.specs[k];
        const bool is_floating = dtype_is_floating(spec->dtype);
        const bool is_variance = is_floating && tensor_roles_is_variance(spec);
        delta_sum->aggregate->weights[k] = !spec->is_excluded;
        for (uint64_t done = 0; !spec->is_excluded && done < spec->count; done += BLOCK) {
            const size_t count = (size_t)MIN(spec->count - done, BLOCK);
            const muster_status status = model_read_elements(base, spec, done, count, raw, error);
            if (status != MUSTER_OK)
                return status;
            elements_widen(spec->dtype, raw, before, count);
            double *sums = delta_sum->aggregate->sums + spec->first + done;
            for (size_t i = 0; i < count; i++)
                sums[i] = (is_floating ? before[i] : 0) + sums[i] / samples;
            for (size_t i = 0; is_variance && i < count; i++)
                sums[i] = fmax(sums[i], fmin(before[i], least));
        }
    }
    return MUSTER_OK;
}

muster_status delta_sum_close(struct delta_sum *delta_sum, const struct delta_sum_inputs *inputs,
                              struct update_totals *out, muster_error *error)
{
    const struct terms *terms = &delta_sum->state->plan.terms;
    const struct aggregate *aggregate = delta_sum->aggregate;
    *out = (struct update_totals){inputs->updates};
    muster_status status =
        terms_are_masked(terms)
            ? unmask_and_add_up(delta_sum, inputs, out, error)
            : add_up(inputs->world, aggregate->sums, aggregate->elements, MUSTER_F64, error);
    if (status == MUSTER_OK && terms->privacy.noise == NOISE_ON_AGGREGATE)
        status = add_noise(delta_sum, inputs->world, error);
    return status == MUSTER_OK ? add_to_base(delta_sum, out->samples, error) : status;
}
