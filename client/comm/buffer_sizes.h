/* The form of each collective's buffers, and their lengths. call.c checks a call with these rules,
 * and muster_collective_buffer_sizes gives them to language bindings. The helpers are inline
 * because they are on the path of a short call. */
#pragma once

#include <muster/request.h>

#include "client/algorithms/selection.h"

struct call_form {
    /* MUSTER_BLOCKS_ values. */
    int32_t input;
    int32_t output;
    bool reduces;
    bool has_root;
    /* Only the root has an input. */
    bool is_input_the_roots;
    /* Only the root has an output. */
    bool is_output_the_roots;
};

/* Indexed by operation. */
extern const struct call_form call_forms[OPERATION_END];

/* The blocks of the input on one rank: MUSTER_BLOCKS_NONE if that rank does not use it. */
static inline int32_t call_form_input(const struct call_form *form, bool is_root)
{
    return form->is_input_the_roots && !is_root ? MUSTER_BLOCKS_NONE : form->input;
}

/* The blocks of the output on one rank: MUSTER_BLOCKS_NONE if that rank does not use it. */
static inline int32_t call_form_output(const struct call_form *form, bool is_root)
{
    return form->is_output_the_roots && !is_root ? MUSTER_BLOCKS_NONE : form->output;
}

/* Counts a buffer's elements, given the length of one block and the sum of the buffer's list of
 * counts. Returns false if the number overflows. */
static inline bool buffer_count_elements(int32_t blocks, size_t block_count, size_t listed_count,
                                         uint32_t ranks, size_t *count)
{
    *count = blocks == MUSTER_BLOCKS_LISTED ? listed_count
             : blocks == MUSTER_BLOCKS_ONE  ? block_count
                                            : 0;
    return blocks != MUSTER_BLOCKS_ALL || !__builtin_mul_overflow(block_count, ranks, count);
}
