/* `muster fl`, which shows and controls a federation. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_fl(int argc, char **argv);
