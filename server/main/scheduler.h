/* `musterd scheduler`, which serves the control plane. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_scheduler(int argc, char **argv);
