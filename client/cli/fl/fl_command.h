/* Runs a `muster fl` command: parses its flags, sets up the client for the servers, and reports its
 * failure. */
#pragma once

#include "client/cli/support/command_spec.h"
#include "client/failover/failover_client.h"
#include "common/config/flags.h"

struct fl {
    struct failover_client failover;
    struct arena arena;
    char **operands;
    void *context;
    muster_error error;
};

struct fl_command {
    struct command_spec spec;
    muster_status (*check)(struct fl *fl); /* Optional. A failure is a usage error. */
    muster_status (*run)(struct fl *fl);
    void *context;
};

/* Runs the command, and returns the exit status. */
int fl_main(const struct fl_command *command, int argc, char **argv);

/* Fetches the status, which is valid until the next call. Returns NULL on failure, with fl->error
 * set. */
Muster__V1__FederationStatus *fl_get_status(struct fl *fl, int32_t history);

/* Makes a call, and prints the message of the server's answer. */
muster_status fl_call_and_print(struct fl *fl, struct call_attempt *call);
