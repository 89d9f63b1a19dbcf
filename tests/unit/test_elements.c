/* Tests the conversion and rounding of a model's elements. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "common/tensor/elements.h"
#include "tests/support/unit.h"

/* Returns the narrowed element's bits, which it writes to an odd address on the way. */
static uint64_t narrow(muster_dtype dtype, double value)
{
    uint64_t room[2] = {0};
    uint64_t bits;
    elements_narrow(dtype, &value, (char *)room + 1, 1);
    memcpy(&bits, (char *)room + 1, sizeof bits);
    return bits;
}

static double widen(muster_dtype dtype, uint64_t bits)
{
    uint64_t room[2];
    double value;
    memcpy((char *)room + 1, &bits, sizeof bits);
    elements_widen(dtype, (char *)room + 1, &value, 1);
    return value;
}

static void integers_round_to_even_and_stop_at_their_ends(void)
{
    static const double ends[][2] = {
        [MUSTER_I8] = {-128, 127},
        [MUSTER_U8] = {0, 255},
        [MUSTER_I16] = {-32768, 32767},
        [MUSTER_U16] = {0, 65535},
        [MUSTER_I32] = {-0x1p31, 0x1p31 - 1},
        [MUSTER_U32] = {0, 0x1p32 - 1},
        [MUSTER_I64] = {-0x1p63, 0x1p63 - 1024},
        [MUSTER_U64] = {0, 0x1p64 - 2048},
    };
    for (muster_dtype dtype = MUSTER_I8; dtype <= MUSTER_U64; dtype++) {
        const double least = ends[dtype][0];
        const double most = ends[dtype][1];
        const double given[] = {0.5, 1.5, 2.5, 2.51, -1.5, least, -1e300, most, INFINITY};
        const double wanted[] = {0, 2, 2, 3, MAX(least, -2), least, least, most, most};
        uint64_t elements[COUNT_OF(given)];
        double found[COUNT_OF(given)];
        elements_narrow(dtype, given, elements, COUNT_OF(given));
        elements_widen(dtype, elements, found, COUNT_OF(given));
        for (size_t i = 0; i < COUNT_OF(given); i++)
            CHECK(found[i] == wanted[i]);
    }
    CHECK_NUMBER(narrow(MUSTER_I16, -2), 0xFFFE);
}

/* Computes the value from the format's definition. The first pattern of infinity gives the next
 * power of two. */
static double value_of(uint32_t bits, int fraction_bits, int bias)
{
    const int exponent = (int)(bits >> fraction_bits);
    const uint32_t fraction = bits & ((1U << fraction_bits) - 1);
    return ldexp(fraction + (exponent > 0 ? 1U << fraction_bits : 0),
                 MAX(exponent, 1) - bias - fraction_bits);
}

/* A double just beside a tie is a tie as a float, so rounding twice would fail here. */
static void check_halves(muster_dtype dtype, int fraction_bits, int bias)
{
    const uint32_t infinity = (uint32_t)(2 * bias + 1) << fraction_bits;
    int wrong = 0;
    for (uint32_t bits = 0; bits < infinity; bits++) {
        const double value = value_of(bits, fraction_bits, bias);
        const double tie = (value + value_of(bits + 1, fraction_bits, bias)) / 2;
        wrong += widen(dtype, bits) != value || widen(dtype, bits | 0x8000) != -value;
        wrong += narrow(dtype, value) != bits || narrow(dtype, tie) != bits + bits % 2;
        wrong += narrow(dtype, nextafter(tie, 0)) != bits;
        wrong += narrow(dtype, nextafter(tie, INFINITY)) != bits + 1;
        wrong += narrow(dtype, -nextafter(tie, 0)) != (bits | 0x8000);
    }
    CHECK_NUMBER(wrong, 0);
    CHECK(narrow(dtype, 1e300) == infinity && narrow(dtype, 1e-300) == 0);
    CHECK(isnan(widen(dtype, narrow(dtype, NAN))));
}

static void every_half_converts_exactly_and_rounds_once(void)
{
    check_halves(MUSTER_F16, 10, 15);
    check_halves(MUSTER_BF16, 7, 127);
}

static void floats_and_doubles(void)
{
    CHECK_NUMBER(narrow(MUSTER_F32, 1 + 0x1p-24), 0x3F800000);
    CHECK_NUMBER(narrow(MUSTER_F32, 1 + 0x3p-24), 0x3F800002);
    CHECK(widen(MUSTER_F32, 1) == 0x1p-149 && widen(MUSTER_F32, 0xFF7FFFFF) == -FLT_MAX);
    CHECK(narrow(MUSTER_F64, 0.1) == 0x3FB999999999999A && widen(MUSTER_F64, 1) == 0x1p-1074);
}

static void the_first_flaw_is_found_wherever_it_is(void)
{
    enum {
        COUNT = 67
    };
    static const double largest[] = {65504, 0x1.FEp127, FLT_MAX, DBL_MAX};
    static const double flaws[] = {NAN, INFINITY, -INFINITY};
    char room[1 + COUNT * sizeof(double)];
    char *elements = room + 1;
    for (muster_dtype dtype = MUSTER_F16; dtype <= MUSTER_F64; dtype++) {
        const size_t size = dtype_size(dtype);
        for (size_t i = 0; i < COUNT; i++)
            elements_narrow(dtype, &largest[dtype - MUSTER_F16], elements + i * size, 1);
        for (size_t i = COUNT; i-- > 0;) {
            CHECK_NUMBER(elements_find_flaw(dtype, elements, i + 1), i + 1);
            elements_narrow(dtype, &flaws[i % 3], elements + i * size, 1);
            CHECK_NUMBER(elements_find_flaw(dtype, elements, i + 1), i);
            CHECK_NUMBER(elements_find_flaw(dtype, elements, COUNT), i);
            CHECK_TEXT(elements_name_flaw(dtype, elements + i * size),
                       i % 3 == 0 ? "NaN" : "infinite");
        }
    }
    memset(room, 0xFF, sizeof room);
    for (muster_dtype dtype = MUSTER_I8; dtype <= MUSTER_U64; dtype++)
        CHECK_NUMBER(elements_find_flaw(dtype, elements, COUNT), COUNT);
}

UNIT_MAIN(CASE(integers_round_to_even_and_stop_at_their_ends),
          CASE(every_half_converts_exactly_and_rounds_once), CASE(floats_and_doubles),
          CASE(the_first_flaw_is_found_wherever_it_is))
