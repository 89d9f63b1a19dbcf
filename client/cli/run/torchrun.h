/* Translates torchrun's command line into a launch. Every flag of torchrun's is either honoured or
 * refused with what to use instead. */
#pragma once

#include "client/cli/run/launch.h"
#include "common/config/flags.h"

enum {
    TORCHRUN_MOST_FLAGS = 64
};

/* The flags of torchrun's that the user gave. The struct starts zeroed, and must not move once its
 * flags are listed. */
struct torchrun {
    const char *values[TORCHRUN_MOST_FLAGS];
    char spellings[TORCHRUN_MOST_FLAGS][32];
    char count_text[16];
    bool is_used;         /* Some flag of torchrun's was given. */
    bool is_module;       /* The command is a Python module's name. */
    bool forbids_python;  /* The command is a program, whatever its name. */
    bool needs_scheduler; /* The translation failed because several hosts have none. */
};

/* Fills `flags`, which has room for TORCHRUN_MOST_FLAGS, and returns their number. */
size_t torchrun_list_flags(struct torchrun *torchrun, struct flag *flags);

/* After parsing, sets the launch's fields and settings. `count` and `restarts` hold the texts of -n
 * and --restarts, or NULL, and get the values of torchrun's flags for those. */
muster_status torchrun_translate(struct torchrun *torchrun, struct launch *launch,
                                 const char **count, const char **restarts, muster_error *error);

/* Prints the commands that run this command line on several hosts. */
void torchrun_explain_scheduler(const struct torchrun *torchrun, const struct command_line *line,
                                char **argv);
