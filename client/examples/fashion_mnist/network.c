#include "network.h"

#include <math.h>
#include <string.h>

static const float momentum_kept = 0.9F;

uint32_t random_next(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static void fill_uniform(float *values, size_t count, float limit, uint64_t *state)
{
    for (size_t i = 0; i < count; i++)
        values[i] = ((float)random_next(state) * 0x1p-31F - 1) * limit;
}

void network_randomise(struct weights *weights, uint64_t seed)
{
    memset(weights, 0, sizeof *weights);
    for (int pixel = 0; pixel < PIXELS; pixel++)
        fill_uniform(weights->input[pixel], HIDDEN, sqrtf(6.0F / (PIXELS + HIDDEN)), &seed);
    for (int kind = 0; kind < CLASSES; kind++)
        fill_uniform(weights->output[kind], HIDDEN, sqrtf(6.0F / (HIDDEN + CLASSES)), &seed);
}

static void add_scaled(float *restrict to, const float *restrict row, float scale)
{
    for (int i = 0; i < HIDDEN; i++)
        to[i] += scale * row[i];
}

/* Returns the class with the highest score. Half of all pixels are black, and are skipped. */
static int forward(const struct weights *weights, const uint8_t *pixels, float hidden[HIDDEN],
                   float scores[CLASSES])
{
    memcpy(hidden, weights->hidden_bias, sizeof weights->hidden_bias);
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (pixels[pixel] != 0)
            add_scaled(hidden, weights->input[pixel], (float)pixels[pixel] / 255);
    }
    for (int i = 0; i < HIDDEN; i++)
        hidden[i] = tanhf(hidden[i]);

    int best = 0;
    for (int kind = 0; kind < CLASSES; kind++) {
        scores[kind] = weights->output_bias[kind];
        for (int i = 0; i < HIDDEN; i++)
            scores[kind] += weights->output[kind][i] * hidden[i];
        best = scores[kind] > scores[best] ? kind : best;
    }
    return best;
}

int network_classify(const struct weights *weights, const uint8_t *pixels)
{
    float hidden[HIDDEN];
    float scores[CLASSES];
    return forward(weights, pixels, hidden, scores);
}

float network_add_gradient(const struct weights *weights, const uint8_t *pixels, int label,
                           struct weights *gradient)
{
    float hidden[HIDDEN];
    float scores[CLASSES];
    const float highest = scores[forward(weights, pixels, hidden, scores)];
    float total = 0;
    for (int kind = 0; kind < CLASSES; kind++)
        total += expf(scores[kind] - highest);

    /* Softmax with cross-entropy: each score's gradient is its probability less the truth. */
    float back[HIDDEN] = {0};
    for (int kind = 0; kind < CLASSES; kind++) {
        const float miss = expf(scores[kind] - highest) / total - (float)(kind == label);
        gradient->output_bias[kind] += miss;
        add_scaled(gradient->output[kind], hidden, miss);
        add_scaled(back, weights->output[kind], miss);
    }
    for (int i = 0; i < HIDDEN; i++)
        back[i] *= 1 - hidden[i] * hidden[i];
    add_scaled(gradient->hidden_bias, back, 1);
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (pixels[pixel] != 0)
            add_scaled(gradient->input[pixel], back, (float)pixels[pixel] / 255);
    }
    return logf(total) - (scores[label] - highest);
}

void network_descend(struct weights *weights, struct weights *momentum,
                     const struct weights *gradient, float rate)
{
    float *values = (float *)weights;
    float *speeds = (float *)momentum;
    for (size_t i = 0; i < WEIGHT_COUNT; i++) {
        speeds[i] = momentum_kept * speeds[i] + ((const float *)gradient)[i];
        values[i] -= rate * speeds[i];
    }
}
