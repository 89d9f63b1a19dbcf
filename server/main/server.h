/* `musterd server`, which serves federated learning and a job's parameters. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_server(int argc, char **argv);
