/* What the commands that call a daemon share: how one is described, how its command line is put
 * together, and how it exits. admin_command.h builds on this for the scheduler, and fl_command.h
 * for a federation's servers. */
#pragma once

#include "common/config/flags.h"

enum {
    COMMAND_MOST_FLAGS = 12
};

struct command_spec {
    const char *command;   /* The name in messages, such as "muster scale". */
    const char *arguments; /* The usage line, without the flags that the whole family has. */
    const char *summary;
    const struct flag *flags;
    size_t flag_count;
    int least_operands;
    int most_operands;
};

/* Returns the command line that `spec` describes. `flags` starts with `shared_count` flags that the
 * command's whole family has; the command's own are appended to them. It must have room for
 * COMMAND_MOST_FLAGS. */
struct command_line command_spec_line(const struct command_spec *spec, struct flag *flags,
                                      size_t shared_count);

/* Prints the error if `status` is a failure, and returns the status for the process to exit with.
 */
int command_spec_exit(const struct command_spec *spec, muster_status status,
                      const muster_error *error);
