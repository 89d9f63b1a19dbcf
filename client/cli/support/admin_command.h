/* Runs a command that acts on one job: parses its flags, finds the job's scheduler, and reports its
 * failure. */
#pragma once

#include "client/cli/support/command_spec.h"
#include "client/cli/support/query.h"
#include "common/base/file.h"
#include "common/config/flags.h"
#include "common/protocol/scheduler/methods.h"

struct admin {
    char *job;
    char *run_id;
    char **operands; /* The operands that follow the job. */
    int operand_count;
    void *context;
    struct query query;
    bool is_private;
    muster_error error;
};

struct admin_command {
    struct command_spec spec;                    /* Its counts of operands include the job. */
    muster_status (*check)(struct admin *admin); /* Optional. A failure is a usage error. */
    muster_status (*run)(struct admin *admin);
    void *context;
};

/* Runs the command, and returns the exit status. */
int admin_main(const struct admin_command *command, int argc, char **argv);

/* Calls the scheduler. The response is valid until the next call. Returns NULL on failure, with
 * admin->error set. */
void *admin_call(struct admin *admin, const struct rpc_method *method,
                 const ProtobufCMessage *request);

/* Like admin_call, but waits out a scheduler's restart. It is for a command that follows a job. */
void *admin_call_with_retries(struct admin *admin, const struct rpc_method *method,
                              const ProtobufCMessage *request);

/* Flushes the output, and sleeps for the interval between two polls of a job. */
void admin_pause(void);

/* Prints the message as one line of JSON on standard output. */
muster_status admin_print_json(const ProtobufCMessage *message, muster_error *error);

/* The settings with which any command finds a scheduler. */
extern const enum setting admin_settings[5];

/* Checks that those settings make sense together. */
muster_status admin_check_settings(const struct settings *settings, muster_error *error);

/* Fills in the settings that reach a private run's scheduler. Returns false if they are not valid.
 */
bool admin_settings_of_private_run(const struct path *directory, const char *address,
                                   struct settings *out);
