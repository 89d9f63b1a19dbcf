/* `muster doctor`, which checks this host and then its links to the other ranks. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_doctor(int argc, char **argv);
