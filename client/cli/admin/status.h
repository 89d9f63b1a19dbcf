/* `muster status`, which shows jobs and their nodes. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_status(int argc, char **argv);
