#include "common/tensor/arguments.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    FIELD_COUNT = 7
};

static const char *const field_names[FIELD_COUNT] = {"operation", "dtype",  "count",    "reduction",
                                                     "root",      "counts", "algorithm"};

struct fields {
    char values[FIELD_COUNT][ARGUMENT_WORD_BYTES + 1];
};

static struct fields spell(const struct arguments *arguments)
{
    struct fields out;
    const size_t size = sizeof out.values[0];
    snprintf(out.values[0], size, "%s", arguments->operation);
    snprintf(out.values[1], size, "%s", arguments->dtype);
    snprintf(out.values[2], size, "%" PRIu64, arguments->count);
    snprintf(out.values[3], size, "%s", arguments->reduction);
    snprintf(out.values[4], size, "%" PRId32, arguments->root);
    snprintf(out.values[5], size, "%s", arguments->layout);
    snprintf(out.values[6], size, "%s", arguments->algorithm);
    return out;
}

muster_status arguments_compare(uint64_t sequence, const struct arguments *ours, int32_t our_rank,
                                const struct arguments *theirs, int32_t their_rank,
                                muster_error *error)
{
    /* The lower rank comes first, so that both sides write the same words. */
    const struct fields low = spell(our_rank < their_rank ? ours : theirs);
    const struct fields high = spell(our_rank < their_rank ? theirs : ours);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        const char *verb = i == 0 ? "called" : "passed";
        if (strcmp(low.values[i], high.values[i]) != 0)
            return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, their_rank,
                               "ranks disagree on %s in call #%" PRIu64
                               ": rank %d %s %s, rank %d %s %s",
                               field_names[i], sequence, MIN(our_rank, their_rank), verb,
                               low.values[i], MAX(our_rank, their_rank), verb, high.values[i]);
    }
    return MUSTER_OK;
}
