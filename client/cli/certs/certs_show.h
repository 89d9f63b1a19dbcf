/* `muster certs show`, which says whose a certificate is and whether it can be used. */
#pragma once

/* The command gets its own name as argv[0], and returns the exit status. */
int command_certs_show(int argc, char **argv);
