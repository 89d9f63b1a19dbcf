/* Tests the reduction kernels, and that every set of them gives the same bits. */
#include <math.h>
#include <string.h>

#include "common/tensor/half.h"
#include "common/tensor/integer_average.h"
#include "tests/support/unit.h"

enum {
    BYTES = 4096
};

static void apply(muster_dtype dtype, muster_op op, void *out, const void *a, const void *b,
                  size_t count)
{
    kernel *reduce = kernel_find(kernels_best(), dtype, op);
    REQUIRE(reduce != NULL);
    reduce(out, a, b, count);
}

#define CHECK_KERNEL(type, dtype, op, a, b, expected)                                              \
    do {                                                                                           \
        type result;                                                                               \
        apply(dtype, op, &result, &(type){a}, &(type){b}, 1);                                      \
        CHECK(result == (type)(expected));                                                         \
    } while (0)

static void integers_wrap_and_keep_their_sign(void)
{
    CHECK_KERNEL(int8_t, MUSTER_I8, MUSTER_SUM, 127, 1, -128);
    CHECK_KERNEL(int8_t, MUSTER_I8, MUSTER_MIN, -1, 1, -1);
    CHECK_KERNEL(uint8_t, MUSTER_U8, MUSTER_MIN, 255, 1, 1);
    CHECK_KERNEL(uint16_t, MUSTER_U16, MUSTER_PROD, 65535, 65535, 1);
    CHECK_KERNEL(int16_t, MUSTER_I16, MUSTER_MAX, -5, -7, -5);
    CHECK_KERNEL(int32_t, MUSTER_I32, MUSTER_PROD, -3, 7, -21);
    CHECK_KERNEL(uint32_t, MUSTER_U32, MUSTER_BXOR, 12, 10, 6);
    CHECK_KERNEL(int64_t, MUSTER_I64, MUSTER_MAX, INT64_MIN, 0, 0);
    CHECK_KERNEL(uint64_t, MUSTER_U64, MUSTER_MAX, UINT64_MAX, 0, UINT64_MAX);
    CHECK_KERNEL(uint64_t, MUSTER_U64, MUSTER_BAND, 12, 10, 8);
    CHECK_KERNEL(uint8_t, MUSTER_U8, MUSTER_BOR, 12, 10, 14);
}

static void reals_round_to_even_and_spread_nan(void)
{
    CHECK_KERNEL(double, MUSTER_F64, MUSTER_SUM, 0.1, 0.2, 0.1 + 0.2);
    CHECK_KERNEL(float, MUSTER_F32, MUSTER_PROD, 1.5F, -4, -6);
    CHECK_KERNEL(uint16_t, MUSTER_F16, MUSTER_SUM, 0x6800, 0x3C00, 0x6800); /* 2048 + 1 */
    CHECK_KERNEL(uint16_t, MUSTER_F16, MUSTER_SUM, 0x6801, 0x3C00, 0x6802); /* 2050 + 1 */
    CHECK_KERNEL(uint16_t, MUSTER_F16, MUSTER_SUM, 0x7BFF, 0x7BFF, 0x7C00);
    CHECK_KERNEL(uint16_t, MUSTER_BF16, MUSTER_SUM, 0x4380, 0x3F80, 0x4380); /* 256 + 1 */
    CHECK_KERNEL(uint16_t, MUSTER_BF16, MUSTER_MIN, 0xBF80, 0x3F80, 0xBF80);
    for (muster_op op = MUSTER_SUM; op <= MUSTER_MAX; op++) {
        float both[2];
        apply(MUSTER_F32, op, both, (float[]){NAN, 1}, (float[]){1, -NAN}, 2);
        CHECK(isnan(both[0]) && float_bits(both[0]) == float_bits(both[1]));
    }
    CHECK(kernel_find(&kernels_portable, MUSTER_F32, MUSTER_BXOR) == NULL);
    CHECK(kernel_find(&kernels_portable, 0, MUSTER_SUM) == NULL &&
          kernel_find(&kernels_portable, MUSTER_I8, 99) == NULL);
}

static void every_half_survives_widening(void)
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const uint16_t half = (uint16_t)bits;
        CHECK_NUMBER(f16_narrow(f16_widen(half)), isnan(f16_widen(half)) ? F16_NAN : half);
        CHECK_NUMBER(bf16_narrow(bf16_widen(half)), isnan(bf16_widen(half)) ? BF16_NAN : half);
    }
}

/* Compares with the portable kernel run on one element at a time, which no compiler can
 * vectorise. */
static void compare(const struct kernel_set *set, muster_dtype dtype, muster_op op, uint64_t *seed)
{
    static const uint8_t edges[] = {0x00, 0x80, 0xFF, 0x7F, 0x7C, 0x01};
    uint8_t a[BYTES + 8];
    uint8_t b[BYTES + 8];
    uint8_t expected[BYTES];
    const bool is_edgy = unit_random(seed, 2) == 0;
    for (size_t i = 0; i < sizeof a; i++) {
        a[i] = is_edgy ? edges[unit_random(seed, sizeof edges)] : (uint8_t)unit_random(seed, 256);
        b[i] = is_edgy ? edges[unit_random(seed, sizeof edges)] : (uint8_t)unit_random(seed, 256);
    }
    const size_t size = dtype_size(dtype);
    const size_t count = unit_random(seed, (uint32_t)(BYTES / size));
    uint8_t *x = a + unit_random(seed, 7);
    uint8_t *y = b + unit_random(seed, 7);
    for (size_t i = 0; i < count * size; i += size)
        kernels_portable.table[dtype][op](expected + i, x + i, y + i, 1);

    uint8_t *out = unit_random(seed, 2) == 0 ? x : y;
    const uint8_t beyond = out[count * size];
    set->table[dtype][op](out, x, y, count);
    CHECK(memcmp(out, expected, count * size) == 0 && out[count * size] == beyond);
}

static void vector_kernels_equal_the_portable_ones_bit_for_bit(void)
{
    const struct kernel_set *sets[KERNEL_SETS];
    const size_t count = kernels_list(sets);
    uint64_t seed = 3;
    for (muster_dtype dtype = 1; dtype < DTYPE_END; dtype++) {
        for (muster_op op = 1; op < REDUCTION_END; op++) {
            for (size_t i = 0; i < 75 * count && kernel_find(&kernels_portable, dtype, op) != NULL;
                 i++)
                compare(sets[i % count], dtype, op, &seed);
        }
    }
}

/* Random operands seldom lie close enough together for their sum to be a tie. */
static void bf16_sums_round_alike_for_every_value(void)
{
    enum {
        VALUES = UINT16_MAX + 1
    };
    static uint16_t a[VALUES], b[VALUES], expected[VALUES], found[VALUES];
    const struct kernel_set *sets[KERNEL_SETS];
    const size_t count = kernels_list(sets);
    uint64_t seed = 9;
    for (int round = 0; round < 20; round++) {
        for (uint32_t i = 0; i < VALUES; i++) {
            a[i] = (uint16_t)(i + (uint32_t)round);
            b[i] = (uint16_t)((a[i] - unit_random(&seed, 10 << 7)) ^ unit_random(&seed, 2) << 15);
            expected[i] = bf16_narrow(bf16_widen(a[i]) + bf16_widen(b[i]));
        }
        for (size_t set = 0; set < count; set++) {
            sets[set]->table[MUSTER_BF16][MUSTER_SUM](found, a, b, VALUES);
            CHECK(memcmp(found, expected, sizeof found) == 0);
        }
    }
}

static void check_converters(const struct kernel_set *set)
{
    enum {
        HALVES = UINT16_MAX
    };
    static uint16_t halves[HALVES];
    static float wide[HALVES];
    uint64_t seed = 5;
    for (uint32_t i = 0; i < HALVES; i++)
        halves[i] = (uint16_t)i;
    set->wideners[MUSTER_F16](wide, halves, HALVES);
    for (uint32_t i = 0; i < HALVES; i++) {
        const float expected = f16_widen((uint16_t)i);
        CHECK(isnan(expected) ? isnan(wide[i]) : float_bits(wide[i]) == float_bits(expected));
        /* Ties, and what lies on either side of them. */
        wide[i] = float_from_bits(float_bits(expected) + 0x0FFF + unit_random(&seed, 3));
    }
    set->narrowers[MUSTER_F16](halves, wide, HALVES);
    for (uint32_t i = 0; i < HALVES; i++)
        CHECK_NUMBER(halves[i], f16_narrow(wide[i]));
}

static void vector_converters_equal_the_plain_ones(void)
{
    const struct kernel_set *sets[KERNEL_SETS];
    for (size_t left = kernels_list(sets); left > 0; left--)
        check_converters(sets[left - 1]);
}

static void an_uncached_copy_writes_exactly_its_bytes_at_any_alignment(void)
{
    const struct kernel_set *sets[KERNEL_SETS];
    const size_t count = kernels_list(sets);
    uint8_t from[400];
    uint64_t seed = 11;
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(1 + unit_random(&seed, 255));
    for (size_t trial = 0; trial < 3000; trial++) {
        uncached_copier *copy = sets[trial % count]->copy_uncached;
        const size_t source = unit_random(&seed, 64);
        const size_t target = unit_random(&seed, 64);
        const size_t size = unit_random(&seed, sizeof from - 64);
        uint8_t found[sizeof from] = {0};
        uint8_t expected[sizeof from] = {0};
        if (copy == NULL)
            continue;
        copy(found + target, from + source, size);
        memcpy(expected + target, from + source, size);
        CHECK(memcmp(found, expected, sizeof found) == 0);
    }
}

/* The average of `ranks` numbers, which are all `value` but for one that is `other`. */
static void average(muster_dtype dtype, const void *value, const void *other, uint32_t ranks,
                    void *out)
{
    const struct integer_average with = integer_average_of(kernels_best(), dtype);
    uint8_t sum[16];
    uint8_t multiple[16];
    with.widen(sum, other, 1);
    with.widen(multiple, value, 1);
    for (uint32_t left = ranks - 1; left > 0; left /= 2) {
        if (left % 2 == 1)
            with.add(sum, sum, multiple, 1);
        with.add(multiple, multiple, multiple, 1);
    }
    with.divide(sum, 1, ranks);
    with.narrow(out, sum, 1);
}

/* Just short of an end of the type's range is where a rounded quotient would go wrong. */
#define CHECK_AVERAGE(type, dtype, end, beside)                                                    \
    do {                                                                                           \
        type found;                                                                                \
        average(dtype, &(type){end}, &(type){end}, ranks, &found);                                 \
        CHECK(found == (end));                                                                     \
        average(dtype, &(type){end}, &(type){beside}, ranks, &found);                              \
        CHECK(found == (beside));                                                                  \
    } while (0)

#define CHECK_AVERAGES(bits)                                                                       \
    CHECK_AVERAGE(int##bits##_t, MUSTER_I##bits, INT##bits##_MIN, INT##bits##_MIN + 1);            \
    CHECK_AVERAGE(int##bits##_t, MUSTER_I##bits, INT##bits##_MAX, INT##bits##_MAX - 1);            \
    CHECK_AVERAGE(uint##bits##_t, MUSTER_U##bits, UINT##bits##_MAX, UINT##bits##_MAX - 1)

static void averages_of_integers_are_truncated_exactly(void)
{
    for (uint32_t ranks = 1; ranks <= 1 << 20; ranks += 1 + ranks / 100) {
        CHECK_AVERAGES(8);
        CHECK_AVERAGES(16);
        CHECK_AVERAGES(32);
        CHECK_AVERAGES(64);
    }
}

UNIT_MAIN(CASE(an_uncached_copy_writes_exactly_its_bytes_at_any_alignment),
          CASE(bf16_sums_round_alike_for_every_value), CASE(vector_converters_equal_the_plain_ones),
          CASE(averages_of_integers_are_truncated_exactly), CASE(integers_wrap_and_keep_their_sign),
          CASE(reals_round_to_even_and_spread_nan), CASE(every_half_survives_widening),
          CASE(vector_kernels_equal_the_portable_ones_bit_for_bit))
