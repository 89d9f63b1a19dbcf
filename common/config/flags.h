/* Command lines, on top of getopt_long. A command lists its flags once, and gets parsing, --help
 * and usage errors from that. */
#pragma once

#include "common/config/settings.h"

enum {
    EXIT_USAGE = 2
};

struct flag {
    const char *name;
    const char *argument; /* What --help calls its value; NULL if it takes none. */
    const char *help;     /* NULL keeps the flag out of --help. */
    const char **value;   /* Receives the value, or the flag's name if the flag takes no value. */
    size_t *count;        /* If set, the flag may repeat, and `value` holds FLAG_REPEATS. */
    char letter;
    const char *heading; /* If set, --help starts a section with this flag. */
};

enum {
    FLAG_REPEATS = 64
};

struct command_line {
    const char *command;   /* "muster certs init" */
    const char *arguments; /* "DIR [--host NAME]..." */
    const char *summary;
    const struct flag *flags;
    size_t flag_count;
    /* Settings that may be given as flags too. Their variables are read afterwards. */
    const enum setting *accepted;
    size_t accepted_count;
    struct settings *settings;
    int least_operands;
    int most_operands; /* -1: any number, and the first one ends the flags. */

    char **operands; /* flags_parse sets this and operand_count. */
    int operand_count;
};

/* Parses the command line. Returns -1 to go on, or else prints the help or an error and returns the
 * status to exit with. */
int flags_parse(struct command_line *line, int argc, char **argv);

/* Prints the error with a pointer to --help, and returns EXIT_USAGE. */
int flags_refuse(const struct command_line *line, const muster_error *error);

struct subcommand {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv);
};

/* Runs the subcommand that argv[1] names, and handles --help and --version. */
int flags_dispatch(const char *command, const struct subcommand *subcommands, size_t count,
                   int argc, char **argv);
