/* One invocation of a scripted rank's longer commands, which are in the files commands_*.c. Each
 * command checks its own results, gives MUSTER_DATA_LOSS for a wrong one, and may leave a number in
 * *value for the test to judge. */
#pragma once

#include <muster/muster.h>
#include <stdbool.h>
#include <stddef.h>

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

/* Returns `status`, unless that is success and the result is wrong. */
muster_status invocation_check_result(const struct invocation *invocation, muster_status status,
                                      bool is_right);

/* Returns zeroed memory, never NULL. */
void *invocation_allocate(size_t count, size_t size);
