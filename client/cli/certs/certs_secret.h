/* `muster certs secret`, which prints a TLS directory as a Kubernetes Secret. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_certs_secret(int argc, char **argv);
