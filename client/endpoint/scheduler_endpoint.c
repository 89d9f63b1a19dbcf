#include "client/endpoint/scheduler_endpoint.h"

#include <sys/utsname.h>

#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/endpoint.h"

enum {
    LEAST_SILENT_HOST_MS = 3000
};

muster_status scheduler_endpoint_from_settings(const struct settings *settings,
                                               struct rpc_channel_options *options,
                                               muster_error *error)
{
    *options = (struct rpc_channel_options){
        .follows_files = true,
        .kind = IDENTITY_SCHEDULER,
        /* A silent host is given up early enough to reconnect by another route before the lease
         * runs out. */
        .silent_host_ms =
            MAX(settings_number(settings, SETTING_NODE_TIMEOUT) / 2, LEAST_SILENT_HOST_MS),
    };
    TEXT_COPY(options->server_name, settings_text(settings, SETTING_TLS_SERVER_NAME));
    bool uses_tls = false;
    muster_status status = rpc_endpoint_parse(settings_text(settings, SETTING_SCHEDULER),
                                              SCHEDULER_PORT, &options->target, error);
    if (status == MUSTER_OK)
        status = settings_choose_tls(settings, &uses_tls, error);
    if (status != MUSTER_OK || !uses_tls)
        return status;
    struct credentials_source source;
    return rpc_endpoint_load_credentials(
        settings_text(settings, SETTING_TLS_DIR), settings_text(settings, SETTING_TLS_CA),
        settings->values[SETTING_TLS_DIR].origin, &source, &options->credentials, error);
}

bool scheduler_endpoint_must_ask_for_job(const struct settings *settings,
                                         const struct credentials *credentials)
{
    return settings->values[SETTING_JOB].source <= SOURCE_LAUNCHER && credentials != NULL &&
           credentials->own.kind == IDENTITY_STRANGER;
}

const char *scheduler_endpoint_job_name(const struct settings *settings, const char *confined_to)
{
    const bool is_stated = settings->values[SETTING_JOB].source > SOURCE_LAUNCHER;
    return !is_stated && confined_to[0] != '\0' ? confined_to
                                                : settings_text(settings, SETTING_JOB);
}

muster_status scheduler_endpoint_choose_job(const struct settings *settings,
                                            const char *confined_to, char job[LIMIT_NAME_BYTES + 1],
                                            muster_error *error)
{
    text_copy(job, LIMIT_NAME_BYTES + 1, scheduler_endpoint_job_name(settings, confined_to));
    if (job[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the job needs a name: set MUSTER_JOB (--job), or use a certificate that "
                         "is confined to one");
    return MUSTER_OK;
}

void scheduler_endpoint_fill_registration(const struct settings *settings,
                                          Muster__V1__RegisterRequest *request)
{
    request->run_id = (char *)settings_text(settings, SETTING_RUN_ID);
    request->step_id = (char *)settings->step_id;
    request->role = (Muster__V1__Role)settings_number(settings, SETTING_ROLE);
    request->workers = (int32_t)settings_stated(settings, SETTING_WORKERS);
    request->on_failure = (Muster__V1__FailurePolicy)settings_stated(settings, SETTING_ON_FAILURE);
    request->min_workers = (int32_t)settings_stated(settings, SETTING_MIN_WORKERS);
    request->settle_time_ms = settings_number(settings, SETTING_SETTLE_TIME);
    if (settings_has(settings, SETTING_SETTLE_TIME))
        request->stated_settle_time_case =
            MUSTER__V1__REGISTER_REQUEST__STATED_SETTLE_TIME_SETTLE_TIME_MS;
    request->order = (Muster__V1__Order)settings_stated(settings, SETTING_ORDER);
    request->transport = (Muster__V1__Transport)settings_stated(settings, SETTING_TRANSPORT);
    request->node_timeout_ms = settings_stated(settings, SETTING_NODE_TIMEOUT);
    request->join_timeout_ms = settings_number(settings, SETTING_JOIN_TIMEOUT);
    request->rank = (int32_t)settings_number(settings, SETTING_RANK);
    request->servers = (int32_t)settings_number(settings, SETTING_SERVERS);
    if (settings_has(settings, SETTING_RANK))
        request->requested_rank_case = MUSTER__V1__REGISTER_REQUEST__REQUESTED_RANK_RANK;
    if (settings_has(settings, SETTING_SERVERS))
        request->stated_servers_case = MUSTER__V1__REGISTER_REQUEST__STATED_SERVERS_SERVERS;
}

struct host_name own_host_name(void)
{
    struct utsname system = {0};
    struct host_name name;
    uname(&system);
    text_escape(name.text, sizeof name.text, system.nodename[0] != '\0' ? system.nodename : "host");
    return name;
}
