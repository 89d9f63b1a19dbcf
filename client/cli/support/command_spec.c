#include "client/cli/support/command_spec.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

struct command_line command_spec_line(const struct command_spec *spec, struct flag *flags,
                                      size_t shared_count)
{
    assert(shared_count + spec->flag_count <= COMMAND_MOST_FLAGS);
    for (size_t i = 0; i < spec->flag_count; i++)
        flags[shared_count + i] = spec->flags[i];
    return (struct command_line){
        .command = spec->command,
        .arguments = spec->arguments,
        .summary = spec->summary,
        .flags = flags,
        .flag_count = shared_count + spec->flag_count,
        .least_operands = spec->least_operands,
        .most_operands = spec->most_operands,
    };
}

int command_spec_exit(const struct command_spec *spec, muster_status status,
                      const muster_error *error)
{
    if (status == MUSTER_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", spec->command, error->message);
    return EXIT_FAILURE;
}
