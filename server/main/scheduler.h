/* `musterd scheduler`, which serves the control plane. */
#pragma once

/* Runs the command, whose own name is argv[0], and returns the exit status. */
int command_scheduler(int argc, char **argv);
