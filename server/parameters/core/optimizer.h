/* The optimisers' arithmetic, in f32. An optimiser's state begins as zeros. */
#pragma once

#include "common/protocol/parameters/parameter_rules.h"

/* A magnitude is the bits of a float without its sign. Magnitudes are ordered as the absolute
 * values are, with infinity and then NaN above all others. */
enum {
    MAGNITUDE_INFINITE = 0x7F800000
};

uint32_t magnitude_of_largest(const float *values, size_t count);

/* Returns the absolute value that a magnitude stands for. NaN gives infinity. */
double magnitude_value(uint32_t magnitude);

/* Returns how many arrays of state the optimiser has, each the size of the weights. */
size_t optimizer_slots(const Muster__V1__TableOptimizer *optimizer);

/* One update of one tensor, with the factors that all elements share worked out in advance. */
struct optimizer_update {
    const Muster__V1__TableOptimizer *optimizer;
    float rate;
    float root_correction; /* Adam's bias correction for the second moment. */
};

/* `number` counts the tensor's updates from 1. A rate of 0 stands for the optimiser's own. */
struct optimizer_update optimizer_update_of(const Muster__V1__TableOptimizer *optimizer,
                                            double rate, uint64_t number);

/* Updates `count` weights. The arrays of state follow the weights, `stride` elements apart. Returns
 * the largest magnitude that it wrote. */
uint32_t optimizer_update_apply(const struct optimizer_update *update, float *weights,
                                size_t stride, const float *gradient, size_t count);

/* Bounds on a sequence of updates to one tensor. */
struct update_bounds {
    size_t count;
    /* At least the sum of the absolute gradients that any one element gets. */
    double gradient;
    double least_rate;
    double most_rate;
};

/* Returns true only if no sequence within the bounds can make anything infinite, starting from
 * weights and moments of at most `peak`. It is false only for values far beyond those of any
 * training that works. */
bool updates_stay_finite(const Muster__V1__TableOptimizer *optimizer,
                         const struct update_bounds *bounds, double peak);

/* Adds a gradient to a sum, element by element. */
void gradient_add(float *restrict sum, const float *restrict gradient, size_t count);

/* Turns a sum into a mean. */
void gradient_divide(float *sum, float divisor, size_t count);
