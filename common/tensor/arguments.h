/* The arguments of a collective on which all ranks must agree, in words, so that the scheduler can
 * compare calls that it knows nothing about. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

enum {
    ARGUMENT_WORD_BYTES = 31
};

struct arguments {
    char operation[ARGUMENT_WORD_BYTES + 1];
    char dtype[ARGUMENT_WORD_BYTES + 1];
    char reduction[ARGUMENT_WORD_BYTES + 1];
    char algorithm[ARGUMENT_WORD_BYTES + 1];
    char layout[ARGUMENT_WORD_BYTES + 1]; /* A digest of a list of counts. */
    uint64_t count;
    int32_t root;
};

/* Returns MUSTER_OK if the arguments agree. Otherwise the error names the first field that differs,
 * and blames `their_rank`. */
muster_status arguments_compare(uint64_t sequence, const struct arguments *ours, int32_t our_rank,
                                const struct arguments *theirs, int32_t their_rank,
                                muster_error *error);
