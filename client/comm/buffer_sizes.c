#include "client/comm/buffer_sizes.h"

#include "common/base/error.h"
#include "common/base/sized_struct.h"

const struct call_form call_forms[OPERATION_END] = {
    [MUSTER_ALLREDUCE] = {.input = MUSTER_BLOCKS_ONE, .output = MUSTER_BLOCKS_ONE, .reduces = true},
    [MUSTER_REDUCE] = {.input = MUSTER_BLOCKS_ONE,
                       .output = MUSTER_BLOCKS_ONE,
                       .reduces = true,
                       .has_root = true,
                       .is_output_the_roots = true},
    [MUSTER_REDUCE_SCATTER] = {.input = MUSTER_BLOCKS_ALL,
                               .output = MUSTER_BLOCKS_ONE,
                               .reduces = true},
    [MUSTER_REDUCE_SCATTERV] = {.input = MUSTER_BLOCKS_LISTED,
                                .output = MUSTER_BLOCKS_ONE,
                                .reduces = true},
    [MUSTER_ALLGATHER] = {.input = MUSTER_BLOCKS_ONE, .output = MUSTER_BLOCKS_ALL},
    [MUSTER_ALLGATHERV] = {.input = MUSTER_BLOCKS_ONE, .output = MUSTER_BLOCKS_LISTED},
    [MUSTER_GATHER] = {.input = MUSTER_BLOCKS_ONE,
                       .output = MUSTER_BLOCKS_ALL,
                       .has_root = true,
                       .is_output_the_roots = true},
    [MUSTER_SCATTER] = {.input = MUSTER_BLOCKS_ALL,
                        .output = MUSTER_BLOCKS_ONE,
                        .has_root = true,
                        .is_input_the_roots = true},
    [MUSTER_ALLTOALL] = {.input = MUSTER_BLOCKS_ALL, .output = MUSTER_BLOCKS_ALL},
    [MUSTER_ALLTOALLV] = {.input = MUSTER_BLOCKS_LISTED, .output = MUSTER_BLOCKS_LISTED},
    [MUSTER_BROADCAST] = {.input = MUSTER_BLOCKS_ONE,
                          .output = MUSTER_BLOCKS_ONE,
                          .has_root = true},
};

static muster_status check_arguments(const muster_collective *collective, int32_t rank,
                                     int32_t size, muster_error *error)
{
    if (collective->operation <= 0 || collective->operation >= OPERATION_END)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "operation is %d, which is no collective",
                         collective->operation);
    if (rank < 0 || rank >= size)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rank is %d, but the size is %d", rank,
                         size);
    if (call_forms[collective->operation].has_root &&
        (collective->root < 0 || collective->root >= size))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "root is %d, but the ranks are 0 to %d",
                         collective->root, size - 1);
    return MUSTER_OK;
}

/* Returns false if the number of elements overflows. */
static bool count_buffer(int32_t blocks, size_t block_count, const size_t *list, int32_t size,
                         size_t *count)
{
    size_t listed_count = 0;
    for (int32_t rank = 0; blocks == MUSTER_BLOCKS_LISTED && list != NULL && rank < size; rank++) {
        if (__builtin_add_overflow(listed_count, list[rank], &listed_count))
            return false;
    }
    return buffer_count_elements(blocks, block_count, listed_count, (uint32_t)size, count);
}

/* In a call with a list of counts, the list gives the length of this rank's own block. */
static size_t count_own_block(const muster_collective *collective, int32_t rank)
{
    const struct call_form *form = &call_forms[collective->operation];
    if (form->input != MUSTER_BLOCKS_LISTED && form->output != MUSTER_BLOCKS_LISTED)
        return collective->count;
    const size_t *list =
        form->input == MUSTER_BLOCKS_LISTED ? collective->in_counts : collective->out_counts;
    return list != NULL ? list[rank] : 0;
}

muster_status muster_collective_buffer_sizes(const muster_collective *stated, int32_t rank,
                                             int32_t size, muster_buffer_sizes *out,
                                             muster_error *error)
{
    muster_collective collective;
    muster_status status =
        options_copy(&collective, sizeof collective, stated, "muster_collective", error);
    if (status == MUSTER_OK)
        status = RESULT_CHECK(out, muster_buffer_sizes, is_reduction, error);
    if (status == MUSTER_OK)
        status = check_arguments(&collective, rank, size, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "muster_collective_buffer_sizes");

    const struct call_form *form = &call_forms[collective.operation];
    const int32_t input = call_form_input(form, rank == collective.root);
    const int32_t output = call_form_output(form, rank == collective.root);
    const size_t block_count = count_own_block(&collective, rank);
    muster_buffer_sizes sizes = {.in_blocks = form->input,
                                 .out_blocks = form->output,
                                 .uses_in = input != MUSTER_BLOCKS_NONE,
                                 .uses_out = output != MUSTER_BLOCKS_NONE,
                                 .is_reduction = form->reduces};
    if (!count_buffer(input, block_count, collective.in_counts, size, &sizes.in_count) ||
        !count_buffer(output, block_count, collective.out_counts, size, &sizes.out_count))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "muster_collective_buffer_sizes: no buffer can hold that many elements");
    result_give(out, &sizes, sizeof sizes);
    return MUSTER_OK;
}
