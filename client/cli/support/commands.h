/* The subcommands of `muster`. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

#include "common/config/flags.h"

int command_abort(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_certs(int argc, char **argv);
int command_certs_secret(int argc, char **argv);
int command_certs_show(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_events(int argc, char **argv);
int command_evict(int argc, char **argv);
int command_fl(int argc, char **argv);
int command_kv(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_routes(int argc, char **argv);
int command_run(int argc, char **argv);
int command_scale(int argc, char **argv);
int command_status(int argc, char **argv);
