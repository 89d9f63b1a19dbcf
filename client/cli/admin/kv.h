/* `muster kv`, which reads and changes a job's keys and values. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_kv(int argc, char **argv);
