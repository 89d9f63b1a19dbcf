/* Shamir's secret sharing of 32 bytes, each byte by itself in the field of AES. No branch and no
 * address depends on a secret. Share i is the polynomial's value at i + 1, so there can be 255
 * shares. */
#pragma once

#include "common/base/limits.h"
#include "common/federated/primitives.h"

struct share {
    uint8_t bytes[SECRET_BYTES];
};

/* Makes `count` shares. Any `threshold` of them give the secret, and fewer say nothing about it.
 * Returns false if there is no randomness. */
bool shamir_split(const uint8_t secret[SECRET_BYTES], size_t threshold, size_t count,
                  struct share *shares);

/* Computes the Lagrange weights for the shares of these distinct holders. The same weights serve
 * for every secret. */
void shamir_weigh(const uint8_t *holders, size_t count, uint8_t *weights);

/* Adds one weighted share to a secret that began as zeros. */
void shamir_add(uint8_t secret[SECRET_BYTES], const uint8_t share[SECRET_BYTES], uint8_t weight);
