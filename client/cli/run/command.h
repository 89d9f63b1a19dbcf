/* `muster run`: its command line, and the front process. launch.h explains the processes. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_run(int argc, char **argv);
