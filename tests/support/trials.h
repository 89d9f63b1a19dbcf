/* The puppet's longer experiments. Each checks its own results, gives MUSTER_DATA_LOSS for a wrong
 * one, and may leave a number in *value for the test to judge. */
#pragma once

#include <muster/muster.h>
#include <stdbool.h>

#include "tests/support/words.h"

enum {
    STAGE_TEXT_BYTES = 2048
};

struct stage {
    muster_node *node;
    muster_comm *comm;
    const struct words *words;
    long *value;
    muster_error *error;
    char *text; /* What it has to say, beside the number. */
};

struct trial {
    const char *name;
    muster_status (*run)(const struct stage *stage);
};

/* The second word names the experiment. */
muster_status trials_run(const struct stage *stage);

/* Those with inline starts, callbacks and timeouts. */
muster_status request_trials_run(const struct stage *stage);

/* Those with messages, devices, splits and instances.  */
muster_status dialogues_run(const struct stage *stage);

/* Those with steps, events and the job's services. */
muster_status errands_run(const struct stage *stage);

/* The status, unless that is success and the result is wrong. */
muster_status trials_judge(const struct stage *stage, muster_status status, bool is_right);

/* Zeroed, and never NULL. */
void *trials_allocate(size_t count, size_t size);
