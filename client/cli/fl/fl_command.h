/* The frame of a `muster fl` command: its flags, the way to its servers, and its exit. */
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

int fl_main(const struct fl_command *command, int argc, char **argv);

/* NULL on failure, with fl->error set. It lasts until the next. */
Muster__V1__FederationStatus *fl_get_status(struct fl *fl, int32_t history);

/* Makes a call that gives an answer, and prints that. */
muster_status fl_call_and_print(struct fl *fl, struct call_attempt *call);
