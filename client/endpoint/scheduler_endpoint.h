/* How to reach the scheduler, from the settings. The library and the commands share this. */
#pragma once

#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"

/* `muster run` sets these variables, and a node passes their values on in Register. */
#define LAUNCHER_ID_VARIABLE "MUSTER_LAUNCHER_ID"
#define RESTARTED_RUN_VARIABLE "MUSTER_RESTARTED_RUN"

/* Fills in the options of a channel to the scheduler. The caller releases options->credentials,
 * which are NULL under MUSTER_INSECURE. */
muster_status scheduler_endpoint_from_settings(const struct settings *settings,
                                               struct rpc_channel_options *options,
                                               muster_error *error);

/* Whether the scheduler must be asked for the job's name. That is so if no job was set and the
 * certificate has no Muster name, since only the scheduler's policy can then say whether it is
 * confined to a job. */
bool scheduler_endpoint_must_ask_for_job(const struct settings *settings,
                                         const struct credentials *credentials);

/* Returns the job that was set, or else the one that the certificate is confined to, or else a
 * launcher's, or else an empty string. `confined_to` may be empty. The result is borrowed from the
 * arguments. */
const char *scheduler_endpoint_job_name(const struct settings *settings, const char *confined_to);

/* Copies the result of scheduler_endpoint_job_name to `job`, and fails if it is empty. */
muster_status scheduler_endpoint_choose_job(const struct settings *settings,
                                            const char *confined_to, char job[LIMIT_NAME_BYTES + 1],
                                            muster_error *error);

/* Fills in the request's role, rank, run id, join timeout and the job's settings. It borrows from
 * `settings`. */
void scheduler_endpoint_fill_registration(const struct settings *settings,
                                          Muster__V1__RegisterRequest *request);

/* This host's name, fit to be a locality or the start of a node id. */
struct host_name {
    char text[LIMIT_NAME_BYTES / 2 + 1];
};
struct host_name own_host_name(void);
