#include "server/parameters/core/optimizer.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A bound that is less than half of the last place of FLT_MAX, with a margin for rounding. Adding a
 * number below it to any finite float therefore gives a finite float. */
#define HARMLESS 0x1p100

/* Returns the larger of `peak` and the value's magnitude. The type is signed, because every vector
 * unit has a signed maximum. */
static int32_t larger(int32_t peak, float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= INT32_MAX;
    return bits > peak ? bits : peak;
}

double magnitude_value(uint32_t magnitude)
{
    float value;
    memcpy(&value, &magnitude, sizeof value);
    return magnitude < MAGNITUDE_INFINITE ? value : INFINITY;
}

size_t optimizer_slots(const Muster__V1__TableOptimizer *optimizer)
{
    return optimizer->kind != MUSTER_OPTIMIZER_SGD ? 2 : optimizer->momentum != 0;
}

struct optimizer_update optimizer_update_of(const Muster__V1__TableOptimizer *optimizer,
                                            double rate, uint64_t number)
{
    /* An optimiser without betas has them at 0, so nothing is corrected. */
    const double first = 1 - pow(optimizer->beta1, (double)number);
    const double second = 1 - pow(optimizer->beta2, (double)number);
    return (struct optimizer_update){optimizer,
                                     (float)((rate != 0 ? rate : optimizer->learning_rate) / first),
                                     (float)(1 / sqrt(second))};
}

/* Flushes subnormal numbers to zero. A decaying moment would otherwise stay subnormal for ever,
 * where arithmetic is many times slower. */
static float flushed(float value)
{
    return fabsf(value) < FLT_MIN ? 0 : value;
}

static int32_t descend(float rate, float *restrict weights, const float *restrict gradient,
                       size_t count)
{
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        weights[i] -= rate * gradient[i];
        peak = larger(peak, weights[i]);
    }
    return peak;
}

static int32_t descend_with_momentum(const struct optimizer_update *update, float *restrict weights,
                                     float *restrict velocity, const float *restrict gradient,
                                     size_t count)
{
    const float momentum = (float)update->optimizer->momentum;
    const float rate = update->rate;
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        velocity[i] = flushed(momentum * velocity[i] + gradient[i]);
        weights[i] -= rate * velocity[i];
        peak = larger(larger(peak, weights[i]), velocity[i]);
    }
    return peak;
}

static int32_t adam(const struct optimizer_update *update, float *restrict weights,
                    float *restrict mean, float *restrict square, const float *restrict gradient,
                    size_t count)
{
    const float beta1 = (float)update->optimizer->beta1;
    const float beta2 = (float)update->optimizer->beta2;
    const float rest1 = (float)(1 - update->optimizer->beta1);
    const float rest2 = (float)(1 - update->optimizer->beta2);
    const float epsilon = (float)update->optimizer->epsilon;
    const float rate = update->rate;
    const float correction = update->root_correction;
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        mean[i] = flushed(beta1 * mean[i] + rest1 * gradient[i]);
        square[i] = flushed(beta2 * square[i] + rest2 * gradient[i] * gradient[i]);
        weights[i] -= rate * (mean[i] / (sqrtf(square[i]) * correction + epsilon));
        peak = larger(larger(larger(peak, weights[i]), mean[i]), square[i]);
    }
    return peak;
}

/* FTRL-Proximal. `squares` leaves out the initial accumulator, so that it too begins at zero. */
static int32_t ftrl(const struct optimizer_update *update, float *restrict weights,
                    float *restrict linear, float *restrict squares, const float *restrict gradient,
                    size_t count)
{
    const float initial = (float)update->optimizer->initial_accumulator;
    const float l1 = (float)update->optimizer->l1;
    const float l2 = (float)update->optimizer->l2;
    const float rate = update->rate;
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        const float square = gradient[i] * gradient[i];
        const float before = sqrtf(initial + squares[i]);
        squares[i] += square;
        const float after = sqrtf(initial + squares[i]);
        /* square / (after + before) equals after - before, but avoids the cancellation. */
        linear[i] += gradient[i] - square / (after + before) / rate * weights[i];
        const float shrunk = (copysignf(l1, linear[i]) - linear[i]) / (after / rate + 2 * l2);
        weights[i] = fabsf(linear[i]) > l1 ? shrunk : 0;
        peak = larger(larger(larger(peak, weights[i]), linear[i]), squares[i]);
    }
    return peak;
}

static int32_t apply(const struct optimizer_update *update, float *weights, size_t stride,
                     const float *gradient, size_t count)
{
    if (update->optimizer->kind == MUSTER_OPTIMIZER_FTRL)
        return ftrl(update, weights, weights + stride, weights + 2 * stride, gradient, count);
    if (update->optimizer->kind != MUSTER_OPTIMIZER_SGD)
        return adam(update, weights, weights + stride, weights + 2 * stride, gradient, count);
    if (update->optimizer->momentum != 0)
        return descend_with_momentum(update, weights, weights + stride, gradient, count);
    return descend(update->rate, weights, gradient, count);
}

static int32_t find_largest(const float *values, size_t count)
{
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = larger(peak, values[i]);
    return peak;
}

#ifdef __x86_64__
/* The same loops compiled for AVX2, which gives the same bits. Adam's roots and divisions then keep
 * up with the memory. */
__attribute__((target("avx2"), flatten)) static int32_t
apply_with_avx2(const struct optimizer_update *update, float *weights, size_t stride,
                const float *gradient, size_t count)
{
    return apply(update, weights, stride, gradient, count);
}

__attribute__((target("avx2"), flatten)) static int32_t find_largest_with_avx2(const float *values,
                                                                               size_t count)
{
    return find_largest(values, count);
}
#endif

uint32_t optimizer_update_apply(const struct optimizer_update *update, float *weights,
                                size_t stride, const float *gradient, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return (uint32_t)apply_with_avx2(update, weights, stride, gradient, count);
#endif
    return (uint32_t)apply(update, weights, stride, gradient, count);
}

uint32_t magnitude_of_largest(const float *values, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return (uint32_t)find_largest_with_avx2(values, count);
#endif
    return (uint32_t)find_largest(values, count);
}

/* Proves FTRL finite with a number u that bounds both |linear| / root and |weight| / rate, where
 * root is the square root of the accumulator. An update adds at most 1 to u, and a fall in the rate
 * multiplies u by at most the ratio of the rates. */
static bool ftrl_stays_finite(const Muster__V1__TableOptimizer *optimizer,
                              const struct update_bounds *bounds, double peak)
{
    const double count = (double)bounds->count;
    const double least_root = sqrt(optimizer->initial_accumulator);
    const double most_root = sqrt(optimizer->initial_accumulator + peak) + bounds->gradient;
    const double u = (peak / fmin(least_root, bounds->least_rate) + count) *
                     pow(bounds->most_rate / bounds->least_rate, count);
    return most_root * most_root < HARMLESS && u * fmax(most_root, bounds->most_rate) < HARMLESS &&
           bounds->gradient / bounds->least_rate < HARMLESS &&
           bounds->most_rate / least_root < HARMLESS;
}

bool updates_stay_finite(const Muster__V1__TableOptimizer *optimizer,
                         const struct update_bounds *bounds, double peak)
{
    if (optimizer->kind == MUSTER_OPTIMIZER_FTRL)
        return ftrl_stays_finite(optimizer, bounds, peak);
    const double moment = bounds->gradient + (optimizer_slots(optimizer) > 0 ? peak : 0);
    const double rate = fmax(1, bounds->most_rate / (1 - optimizer->beta1));
    if (optimizer->kind == MUSTER_OPTIMIZER_SGD)
        return rate * moment < HARMLESS;
    return bounds->gradient * bounds->gradient < HARMLESS &&
           rate * moment / optimizer->epsilon < HARMLESS;
}

void gradient_add(float *restrict sum, const float *restrict gradient, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += gradient[i];
}

void gradient_divide(float *sum, float divisor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] /= divisor;
}
