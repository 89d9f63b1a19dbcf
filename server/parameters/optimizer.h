/* The optimisers' arithmetic, in f32. Their state begins as zeros. */
#pragma once

#include "proto/parameter_rules.h"

/* How many arrays of state there are, each the size of the weights. */
size_t optimizer_slots(const Muster__V1__TableOptimizer *optimizer);

/* One update of one tensor, with all that is the same for its elements worked out. */
struct update {
    const Muster__V1__TableOptimizer *optimizer;
    float rate;
    float root_correction; /* Adam's. */
};

/* `number` counts the tensor's updates from 1. A rate of 0 is the optimiser's own. */
struct update update_of(const Muster__V1__TableOptimizer *optimizer, double rate, uint64_t number);

/* The arrays of state follow the weights, `stride` elements apart. */
void update_apply(const struct update *update, float *weights, size_t stride, const float *gradient,
                  size_t count);

/* Adds a gradient to a sum, and makes a mean of a sum. */
void gradient_add(float *restrict sum, const float *restrict gradient, size_t count);
void gradient_divide(float *sum, float divisor, size_t count);
