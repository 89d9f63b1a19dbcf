/* The frame of a command that acts on one job: its flags, the way to its scheduler, and its exit.
 */
#pragma once

#include "client/cli/support/command_spec.h"
#include "client/cli/support/query.h"
#include "common/base/file.h"
#include "common/config/flags.h"
#include "common/protocol/scheduler/methods.h"

struct admin {
    char *job;
    char *run_id;
    char **operands; /* After the job. */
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

int admin_main(const struct admin_command *command, int argc, char **argv);

/* NULL on failure, with admin->error set. The response lasts until the next call. */
void *admin_call(struct admin *admin, const struct rpc_method *method,
                 const ProtobufCMessage *request);

/* The same for a command that is following a job: it waits out a scheduler's restart. */
void *admin_call_with_retries(struct admin *admin, const struct rpc_method *method,
                              const ProtobufCMessage *request);

/* The pause between two looks at a job. */
void admin_pause(void);

/* One line of JSON on standard output. */
muster_status admin_print_json(const ProtobufCMessage *message, muster_error *error);

/* The settings with which any command finds a scheduler, and whether they make sense together. */
extern const enum setting admin_settings[5];
muster_status admin_check_settings(const struct settings *settings, muster_error *error);

/* Those for a private run. */
bool admin_settings_of_private_run(const struct path *directory, const char *address,
                                   struct settings *out);
