/* `muster scale`, `muster evict` and `muster abort`, which change a running job. */
#pragma once

/* Each command gets its own name as argv[0], and returns the exit status. */
int command_scale(int argc, char **argv);
int command_evict(int argc, char **argv);
int command_abort(int argc, char **argv);
