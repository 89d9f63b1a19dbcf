/* The subcommands of `musterd`. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

#include "common/config/flags.h"

int command_scheduler(int argc, char **argv);
int command_server(int argc, char **argv);
