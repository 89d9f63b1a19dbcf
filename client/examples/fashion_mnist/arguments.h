/* The example's command line. */
#pragma once

struct arguments {
    const char *data;
    const char *save;
    long epochs;
    long steps; /* If not 0, stop after so many. */
    long batch; /* Over all ranks together. */
    long seed;
};

/* Exits, having said why, unless the arguments are good. */
struct arguments arguments_parse(int argc, char **argv);
