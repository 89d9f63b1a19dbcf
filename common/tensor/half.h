/* The 16-bit floating-point types, to and from float. Narrowing rounds to nearest, ties to even,
 * and gives the one NaN that kernels produce. */
#pragma once

#include <stdint.h>
#include <string.h>

enum {
    F16_NAN = 0x7E00,
    BF16_NAN = 0x7FC0
};

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bf16_widen(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_narrow(float value)
{
    const uint32_t bits = float_bits(value);
    const uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? BF16_NAN : rounded);
}

static inline float f16_widen(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7FFFU;
    if (magnitude >= 0x7C00)
        return float_from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x0400)
        return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24F));
    return float_from_bits(sign | ((magnitude << 13) + ((127U - 15) << 23)));
}

static inline uint16_t f16_narrow(float value)
{
    const uint32_t sign = float_bits(value) >> 16 & 0x8000;
    const uint32_t magnitude = float_bits(value) & 0x7FFFFFFF;
    if (magnitude > 0x7F800000)
        return F16_NAN;
    if (magnitude >= float_bits(65520.0F))
        return (uint16_t)(sign | 0x7C00);
    /* Beside 0.5, a float's last bit is worth 2^-24, so the addition does the rounding. */
    if (magnitude < float_bits(0x1p-14F))
        return (uint16_t)(sign |
                          (float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F)));
    const uint32_t rebased = magnitude - ((127U - 15) << 23);
    return (uint16_t)(sign | (rebased + 0x0FFF + (rebased >> 13 & 1)) >> 13);
}
