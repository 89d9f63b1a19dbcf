/* Every kernel that this processor would use, beside the same loop built without the vectoriser.
 * The operands are 8 KiB each, so the first-level cache holds them. */
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/macros.h"
#include "common/tensor/kernel.h"
#include "common/tensor/kernel_loops.h"

enum {
    BYTES = 8192,
    CALLS = 20,
    ROUNDS = 100,
    DIVIDE = REDUCTION_END - 1, /* In the average's column, as its kernel is the sum's. */
    WIDEN,
    NARROW
};

static const struct kernel_set scalar = KERNEL_SET("scalar", plain, NULL);
static uint8_t a[BYTES], b[BYTES], out[2 * BYTES];

/* False if there is no such kernel. */
static bool call(const struct kernel_set *set, muster_dtype dtype, int column)
{
    const size_t count = BYTES / dtype_size(dtype);
    if (column == DIVIDE && set->dividers[dtype] != NULL)
        set->dividers[dtype](memcpy(out, a, BYTES), count, 3);
    else if (column == WIDEN && set->wideners[dtype] != NULL)
        set->wideners[dtype](out, a, count);
    else if (column == NARROW && set->narrowers[dtype] != NULL)
        set->narrowers[dtype](a, out, count);
    else if (column < DIVIDE && set->table[dtype][column] != NULL)
        set->table[dtype][column](out, a, b, count);
    else
        return false;
    return true;
}

static void print_cell(const struct kernel_set *best, muster_dtype dtype, int column)
{
    /* In every type, these bytes are an ordinary number. */
    memset(a, dtype == MUSTER_LONG_DOUBLE ? 0xBF : 0x3F, sizeof a);
    memcpy(b, a, sizeof b);
    memset(out, 0x3F, sizeof out);
    int64_t fastest_ns[2] = {INT64_MAX, INT64_MAX};
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const int64_t start_ns = clock_now_ns();
        for (int i = 0; i < CALLS; i++) {
            if (!call(round % 2 == 0 ? best : &scalar, dtype, column)) {
                printf(" |");
                return;
            }
        }
        const int64_t elapsed_ns = clock_now_ns() - start_ns;
        fastest_ns[round % 2] = MIN(fastest_ns[round % 2], elapsed_ns);
    }
    printf(" %.0f (%.1fx) |", (double)BYTES * CALLS / (double)fastest_ns[0],
           (double)fastest_ns[1] / (double)fastest_ns[0]);
}

int main(void)
{
    const struct kernel_set *best = kernels_best();
    printf("| GB/s with `%s`, and over scalar code |", best->name);
    for (muster_op op = 1; op < DIVIDE; op++)
        printf(" %s |", reduction_name(op));
    printf(" divide | widen | narrow |\n|");
    for (int column = 0; column <= NARROW; column++)
        printf(" --- |");
    for (muster_dtype dtype = 1; dtype < MUSTER_CUSTOM; dtype++) {
        printf("\n| %s |", dtype_name(dtype));
        for (int column = 1; column <= NARROW; column++)
            print_cell(best, dtype, column);
    }
    printf("\n");
}
