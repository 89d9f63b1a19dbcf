/* The optimisers' arithmetic, in f32. Their state begins as zeros. */
#pragma once

#include "common/protocol/parameters/parameter_rules.h"

/* A magnitude is the bits of a float without its sign. They order as the values do, with infinity
 * and then NaN above all others. */
enum {
    MAGNITUDE_INFINITE = 0x7F800000
};

uint32_t magnitude_of_largest(const float *values, size_t count);
double magnitude_value(uint32_t magnitude);

/* How many arrays of state there are, each the size of the weights. */
size_t optimizer_slots(const Muster__V1__TableOptimizer *optimizer);

/* One update of one tensor, with all that is the same for its elements worked out. */
struct optimizer_update {
    const Muster__V1__TableOptimizer *optimizer;
    float rate;
    float root_correction; /* Adam's. */
};

/* `number` counts the tensor's updates from 1. A rate of 0 is the optimiser's own. */
struct optimizer_update optimizer_update_of(const Muster__V1__TableOptimizer *optimizer,
                                            double rate, uint64_t number);

/* The arrays of state follow the weights, `stride` elements apart. Gives the largest magnitude
 * among all that it wrote. */
uint32_t optimizer_update_apply(const struct optimizer_update *update, float *weights,
                                size_t stride, const float *gradient, size_t count);

/* Bounds on a run of updates to one tensor. */
struct update_bounds {
    size_t count;
    double gradient; /* On the sum of the magnitudes of all that one element gets. */
    double least_rate;
    double most_rate;
};

/* True only if no such run can make anything infinite, from weights and moments of at most `peak`.
 * It is false only for values far beyond those of any training that works. */
bool updates_stay_finite(const Muster__V1__TableOptimizer *optimizer,
                         const struct update_bounds *bounds, double peak);

/* Adds a gradient to a sum, and makes a mean of a sum. */
void gradient_add(float *restrict sum, const float *restrict gradient, size_t count);
void gradient_divide(float *sum, float divisor, size_t count);
