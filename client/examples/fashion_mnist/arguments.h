/* The example's command line. */
#pragma once

struct arguments {
    const char *data;
    const char *save;
    long epochs;
    long steps; /* If not 0, stop after so many. */
    long batch; /* The batch size over all ranks together. */
    long seed;
};

/* Parses the command line. If it is wrong, prints why and exits. */
struct arguments arguments_parse(int argc, char **argv);
