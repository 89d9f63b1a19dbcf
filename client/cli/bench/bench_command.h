/* `muster bench`, which times collectives at a range of sizes. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_bench(int argc, char **argv);
