/* `muster certs`, which makes an authority and its certificates. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_certs(int argc, char **argv);
