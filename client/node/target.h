/* How to reach the scheduler, from the settings. The library and the commands share this. */
#pragma once

#include "common/config/settings.h"
#include "common/rpc/channel.h"

/* Set by `muster run`, and passed on in Register. */
#define LAUNCHER_ID_VARIABLE "MUSTER_LAUNCHER_ID"
#define RESTARTED_RUN_VARIABLE "MUSTER_RESTARTED_RUN"

/* The caller releases options->credentials, which are NULL under MUSTER_INSECURE. */
muster_status target_from_settings(const struct settings *settings,
                                   struct rpc_channel_options *options, muster_error *error);

/* The job that was set, or else the one that the certificate is confined to, or else a launcher's.
 */
muster_status target_choose_job(const struct settings *settings,
                                const struct credentials *credentials,
                                char job[LIMIT_NAME_BYTES + 1], muster_error *error);

/* This host's name, fit to be a locality or the start of a node id. */
struct host_name {
    char text[LIMIT_NAME_BYTES / 2 + 1];
};
struct host_name target_host_name(void);
