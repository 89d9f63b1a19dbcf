/* The scripted rank's longer experiments. Each checks its own results, gives MUSTER_DATA_LOSS for a
 * wrong one, and may leave a number in *value for the test to judge. */
#pragma once

#include <muster/muster.h>
#include <stdbool.h>

#include "tests/support/words.h"

enum {
    COMMAND_TEXT_BYTES = 2048
};

struct invocation {
    muster_node *node;
    muster_comm *comm;
    const struct words *words;
    long *value;
    muster_error *error;
    char *text; /* Text for the command to report, beside the number. */
};

struct command {
    const char *name;
    muster_status (*run)(const struct invocation *invocation);
};

/* Runs an experiment with collectives. The command's second word names the experiment. */
muster_status commands_collectives_run(const struct invocation *invocation);

/* Runs an experiment with inline starts, callbacks or timeouts. */
muster_status commands_requests_run(const struct invocation *invocation);

/* Runs an experiment with messages, devices, splits or instances. */
muster_status commands_groups_run(const struct invocation *invocation);

/* Runs a command for steps, events or the job's services. */
muster_status commands_job_run(const struct invocation *invocation);

/* Returns `status`, unless that is success and the result is wrong. */
muster_status commands_check_result(const struct invocation *invocation, muster_status status,
                                    bool is_right);

/* Returns zeroed memory, never NULL. */
void *commands_allocate(size_t count, size_t size);
