/* `muster fl new`, which begins an instance with a new or changed plan. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_fl_new(int argc, char **argv);
