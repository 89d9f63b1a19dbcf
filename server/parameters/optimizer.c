#include "server/parameters/optimizer.h"

#include <float.h>
#include <math.h>

size_t optimizer_slots(const Muster__V1__TableOptimizer *optimizer)
{
    return optimizer->kind != MUSTER_OPTIMIZER_SGD ? 2 : optimizer->momentum != 0;
}

struct update update_of(const Muster__V1__TableOptimizer *optimizer, double rate, uint64_t number)
{
    /* Where there are no betas they are 0, and nothing is corrected. */
    const double first = 1 - pow(optimizer->beta1, (double)number);
    const double second = 1 - pow(optimizer->beta2, (double)number);
    return (struct update){optimizer,
                           (float)((rate != 0 ? rate : optimizer->learning_rate) / first),
                           (float)(1 / sqrt(second))};
}

/* A decaying moment would stay subnormal for ever, where arithmetic is many times slower. */
static float flushed(float value)
{
    return fabsf(value) < FLT_MIN ? 0 : value;
}

static void descend(float rate, float *restrict weights, const float *restrict gradient,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        weights[i] -= rate * gradient[i];
}

static void descend_with_momentum(const struct update *update, float *restrict weights,
                                  float *restrict velocity, const float *restrict gradient,
                                  size_t count)
{
    const float momentum = (float)update->optimizer->momentum;
    const float rate = update->rate;
    for (size_t i = 0; i < count; i++) {
        velocity[i] = flushed(momentum * velocity[i] + gradient[i]);
        weights[i] -= rate * velocity[i];
    }
}

static void adam(const struct update *update, float *restrict weights, float *restrict mean,
                 float *restrict square, const float *restrict gradient, size_t count)
{
    const float beta1 = (float)update->optimizer->beta1;
    const float beta2 = (float)update->optimizer->beta2;
    const float rest1 = (float)(1 - update->optimizer->beta1);
    const float rest2 = (float)(1 - update->optimizer->beta2);
    const float epsilon = (float)update->optimizer->epsilon;
    const float rate = update->rate;
    const float correction = update->root_correction;
    for (size_t i = 0; i < count; i++) {
        mean[i] = flushed(beta1 * mean[i] + rest1 * gradient[i]);
        square[i] = flushed(beta2 * square[i] + rest2 * gradient[i] * gradient[i]);
        weights[i] -= rate * (mean[i] / (sqrtf(square[i]) * correction + epsilon));
    }
}

/* FTRL-Proximal. `squares` leaves out the initial accumulator, so that it too begins at zero. */
static void ftrl(const struct update *update, float *restrict weights, float *restrict linear,
                 float *restrict squares, const float *restrict gradient, size_t count)
{
    const float initial = (float)update->optimizer->initial_accumulator;
    const float l1 = (float)update->optimizer->l1;
    const float l2 = (float)update->optimizer->l2;
    const float rate = update->rate;
    for (size_t i = 0; i < count; i++) {
        const float square = gradient[i] * gradient[i];
        const float before = sqrtf(initial + squares[i]);
        squares[i] += square;
        const float after = sqrtf(initial + squares[i]);
        /* This is after - before, without the cancellation. */
        linear[i] += gradient[i] - square / (after + before) / rate * weights[i];
        const float shrunk = (copysignf(l1, linear[i]) - linear[i]) / (after / rate + 2 * l2);
        weights[i] = fabsf(linear[i]) > l1 ? shrunk : 0;
    }
}

static void apply(const struct update *update, float *weights, size_t stride, const float *gradient,
                  size_t count)
{
    if (update->optimizer->kind == MUSTER_OPTIMIZER_FTRL)
        ftrl(update, weights, weights + stride, weights + 2 * stride, gradient, count);
    else if (update->optimizer->kind != MUSTER_OPTIMIZER_SGD)
        adam(update, weights, weights + stride, weights + 2 * stride, gradient, count);
    else if (update->optimizer->momentum != 0)
        descend_with_momentum(update, weights, weights + stride, gradient, count);
    else
        descend(update->rate, weights, gradient, count);
}

#ifdef __x86_64__
/* The same loops and the same bits. Adam's roots and divisions then keep up with the memory. */
__attribute__((target("avx2"), flatten)) static void apply_with_avx2(const struct update *update,
                                                                     float *weights, size_t stride,
                                                                     const float *gradient,
                                                                     size_t count)
{
    apply(update, weights, stride, gradient, count);
}
#endif

void update_apply(const struct update *update, float *weights, size_t stride, const float *gradient,
                  size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        apply_with_avx2(update, weights, stride, gradient, count);
        return;
    }
#endif
    apply(update, weights, stride, gradient, count);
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
