/* `muster events`, `muster logs` and `muster routes`, which print a job's records. */
#pragma once

/* Each command gets its own name as argv[0], and returns the exit status. */
int command_events(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_routes(int argc, char **argv);
