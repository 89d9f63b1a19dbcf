/* The puppet's longer experiments. Each checks its own results, gives MUSTER_DATA_LOSS for a wrong
 * one, and may leave a number in *value for the test to judge. */
#pragma once

#include <muster/muster.h>

#include "tests/support/words.h"

struct stage {
    muster_node *node;
    muster_comm *comm;
    const struct words *words;
    long *value;
    muster_error *error;
};

/* The second word names the experiment. */
muster_status trials_run(const struct stage *stage);
