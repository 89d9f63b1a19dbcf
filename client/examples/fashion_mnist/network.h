/* A classifier with one hidden layer of tanh units. It knows nothing of ranks. */
#pragma once

#include "dataset.h"

enum {
    HIDDEN = 96
};

/* Weights, their gradients and their momentum all have this shape. It is nothing but floats, so a
 * collective can take it as one array. */
struct weights {
    float input[PIXELS][HIDDEN];
    float hidden_bias[HIDDEN];
    float output[CLASSES][HIDDEN];
    float output_bias[CLASSES];
};

enum {
    WEIGHT_COUNT = sizeof(struct weights) / sizeof(float)
};

/* The next of a repeatable series of random numbers. */
uint32_t random_next(uint64_t *state);

void network_randomise(struct weights *weights, uint64_t seed);
int network_classify(const struct weights *weights, const uint8_t *pixels);

/* Adds the gradient of one picture's loss to `gradient`, and returns that loss. */
float network_add_gradient(const struct weights *weights, const uint8_t *pixels, int label,
                           struct weights *gradient);

/* One step of gradient descent with momentum. */
void network_descend(struct weights *weights, struct weights *momentum,
                     const struct weights *gradient, float rate);
