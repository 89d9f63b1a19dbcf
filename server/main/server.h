/* `musterd server`, which serves federated learning and a job's parameters. */
#pragma once

/* Runs the command, whose own name is argv[0], and returns the exit status. */
int command_server(int argc, char **argv);
