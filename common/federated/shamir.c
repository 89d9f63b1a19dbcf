#include "common/federated/shamir.h"

#include <openssl/crypto.h>
#include <string.h>

#include "common/base/random.h"

/* Multiplies modulo x^8 + x^4 + x^3 + x + 1. */
static uint8_t multiply(uint8_t value, uint8_t factor)
{
    uint8_t product = 0;
    for (int bit = 0; bit < 8; bit++) {
        product ^= (uint8_t)(value & -(factor >> bit & 1));
        value = (uint8_t)(value << 1 ^ (0x1B & -(value >> 7)));
    }
    return product;
}

/* An element's inverse is its 254th power. */
static uint8_t invert(uint8_t value)
{
    uint8_t inverse = 1;
    for (int i = 0; i < 7; i++) {
        value = multiply(value, value);
        inverse = multiply(inverse, value);
    }
    return inverse;
}

void shamir_add(uint8_t secret[SECRET_BYTES], const uint8_t share[SECRET_BYTES], uint8_t weight)
{
    for (size_t i = 0; i < SECRET_BYTES; i++)
        secret[i] ^= multiply(share[i], weight);
}

bool shamir_split(const uint8_t secret[SECRET_BYTES], size_t threshold, size_t count,
                  struct share *shares)
{
    struct share coefficients[LIMIT_MASKED_CLIENTS];
    const bool is_random = random_fill(coefficients, threshold * sizeof *coefficients);
    memcpy(coefficients[0].bytes, secret, SECRET_BYTES);
    for (size_t holder = 0; is_random && holder < count; holder++) {
        uint8_t power = 1;
        shares[holder] = (struct share){0};
        for (size_t degree = 0; degree < threshold; degree++) {
            shamir_add(shares[holder].bytes, coefficients[degree].bytes, power);
            power = multiply(power, (uint8_t)(holder + 1));
        }
    }
    OPENSSL_cleanse(coefficients, sizeof coefficients);
    return is_random;
}

void shamir_weigh(const uint8_t *holders, size_t count, uint8_t *weights)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t above = 1;
        uint8_t below = 1;
        for (size_t k = 0; k < count; k++) {
            if (k == i)
                continue;
            above = multiply(above, (uint8_t)(holders[k] + 1));
            below = multiply(below, (uint8_t)((holders[k] + 1) ^ (holders[i] + 1)));
        }
        weights[i] = multiply(above, invert(below));
    }
}
