/* muster_collective_buffer_sizes, which language bindings trust to check their buffers. */
#include <muster/request.h>

#include "tests/support/unit.h"

enum {
    SIZE = 3,
    ROOT = 2,
    COUNT = 5
};

static const size_t in_counts[SIZE] = {1, 2, 4};
static const size_t out_counts[SIZE] = {10, 20, 40};
static muster_error error;

static muster_collective collective_of(muster_operation operation)
{
    return (muster_collective){.size = sizeof(muster_collective),
                               .operation = operation,
                               .root = ROOT,
                               .count = COUNT,
                               .in_counts = in_counts,
                               .out_counts = out_counts};
}

static muster_buffer_sizes sizes_of(muster_collective collective, int32_t rank)
{
    muster_buffer_sizes sizes = {.size = sizeof sizes};
    REQUIRE(muster_collective_buffer_sizes(&collective, rank, SIZE, &sizes, NULL) == MUSTER_OK);
    return sizes;
}

static void every_operation_has_its_lengths(void)
{
    /* The operation; `in` and `out` on rank 1; `in` and `out` on the root; whether it reduces. */
    static const int32_t rows[][6] = {
        {MUSTER_ALLREDUCE, 5, 5, 5, 5, true},
        {MUSTER_REDUCE, 5, 0, 5, 5, true},
        {MUSTER_REDUCE_SCATTER, 15, 5, 15, 5, true},
        {MUSTER_REDUCE_SCATTERV, 7, 2, 7, 4, true},
        {MUSTER_ALLGATHER, 5, 15, 5, 15},
        {MUSTER_ALLGATHERV, 20, 70, 40, 70},
        {MUSTER_GATHER, 5, 0, 5, 15},
        {MUSTER_SCATTER, 0, 5, 15, 5},
        {MUSTER_ALLTOALL, 15, 15, 15, 15},
        {MUSTER_ALLTOALLV, 7, 70, 7, 70},
        {MUSTER_BROADCAST, 5, 5, 5, 5},
        {MUSTER_BARRIER},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        for (int32_t rank = 1; rank <= ROOT; rank++) {
            const muster_buffer_sizes sizes = sizes_of(collective_of(rows[i][0]), rank);
            const int32_t *expected = &rows[i][rank == ROOT ? 3 : 1];
            CHECK_NUMBER(sizes.in_count, expected[0]);
            CHECK_NUMBER(sizes.out_count, expected[1]);
            CHECK_NUMBER(sizes.uses_in, expected[0] != 0);
            CHECK_NUMBER(sizes.uses_out, expected[1] != 0);
            CHECK_NUMBER(sizes.is_reduction, rows[i][5]);
        }
    }
}

static void the_form_is_known_without_the_counts(void)
{
    muster_collective collective = collective_of(MUSTER_ALLGATHERV);
    collective.out_counts = NULL;
    const muster_buffer_sizes sizes = sizes_of(collective, 0);
    CHECK(sizes.in_blocks == MUSTER_BLOCKS_ONE && sizes.out_blocks == MUSTER_BLOCKS_LISTED);
    CHECK(sizes.in_count == 0 && sizes.out_count == 0);
    CHECK_NUMBER(sizes_of(collective_of(MUSTER_GATHER), 0).out_blocks, MUSTER_BLOCKS_ALL);
}

static void check_refused(const muster_collective *collective, int32_t rank, const char *part)
{
    muster_buffer_sizes sizes = {.size = sizeof sizes};
    CHECK_FAILS(muster_collective_buffer_sizes(collective, rank, SIZE, &sizes, &error),
                MUSTER_INVALID_ARGUMENT, &error, part);
}

static void bad_arguments_are_refused(void)
{
    muster_collective collective = collective_of(MUSTER_ALLTOALLV + 1);
    check_refused(&collective, 0, "which is no collective");
    check_refused(NULL, 0, "which is no collective");
    collective = collective_of(MUSTER_GATHER);
    check_refused(&collective, SIZE, "rank is 3");
    check_refused(&collective, -1, "rank is -1");
    CHECK_NUMBER(muster_collective_buffer_sizes(&collective, 0, SIZE, NULL, NULL),
                 MUSTER_INVALID_ARGUMENT);
    collective.count = SIZE_MAX / 2;
    check_refused(&collective, ROOT, "no buffer can hold");
    collective.root = SIZE;
    check_refused(&collective, 0, "root is 3");
    collective = collective_of(MUSTER_ALLTOALLV);
    collective.in_counts = (const size_t[SIZE]){1, SIZE_MAX};
    check_refused(&collective, 0, "no buffer can hold");
}

UNIT_MAIN(CASE(every_operation_has_its_lengths), CASE(the_form_is_known_without_the_counts),
          CASE(bad_arguments_are_refused))
