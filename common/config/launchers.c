/* What other launchers' variables mean to us. */
#include "common/config/settings.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/net/address.h"

/* The first of `markers` that is set shows that the launcher started this process. */
struct launcher {
    const char *markers[2];
    const char *host;
    const char *port;
    const char *node_id;
    const char *rank;
    const char *workers[2];
    const char *servers;
    const char *job;
    const char *job_prefix;
};

/* Innermost first: each is commonly started by those below it. */
static const struct launcher launchers[] = {
    {.markers = {"MS_SCHED_HOST", "MS_WORKER_NUM"},
     .host = "MS_SCHED_HOST",
     .port = "MS_SCHED_PORT",
     .node_id = "MS_NODE_ID",
     .workers = {"MS_WORKER_NUM"},
     .servers = "MS_SERVER_NUM",
     .job_prefix = "default"},
    {.markers = {"DMLC_TRACKER_URI", "DMLC_NUM_WORKER"},
     .host = "DMLC_TRACKER_URI",
     .port = "DMLC_TRACKER_PORT",
     .node_id = "DMLC_TASK_ID",
     .workers = {"DMLC_NUM_WORKER"},
     .job_prefix = "default"},
    {.markers = {"WORLD_SIZE"},
     .rank = "RANK",
     .workers = {"WORLD_SIZE"},
     .job = "TORCHELASTIC_RUN_ID",
     .job_prefix = ""},
    {.markers = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     .rank = "OMPI_COMM_WORLD_RANK",
     .workers = {"OMPI_COMM_WORLD_SIZE"}},
    {.markers = {"PMI_RANK", "PMI_SIZE"}, .rank = "PMI_RANK", .workers = {"PMI_SIZE"}},
    {.markers = {"SLURM_PROCID"},
     .rank = "SLURM_PROCID",
     .workers = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
     .job = "SLURM_JOB_ID",
     .job_prefix = "slurm-"},
    {.markers = {"JOB_COMPLETION_INDEX"},
     .node_id = "JOB_COMPLETION_INDEX",
     .rank = "JOB_COMPLETION_INDEX"},
};

struct variable {
    char text[LIMIT_PATH_BYTES + 1];
};

/* Empty if there is no such variable. */
static struct variable read_variable(const char *name)
{
    struct variable variable = {""};
    const char *text = name != NULL ? getenv(name) : NULL;
    if (text != NULL)
        text_trim(variable.text, sizeof variable.text, text);
    return variable;
}

static bool is_set(const char *name)
{
    return read_variable(name).text[0] != '\0';
}

static muster_status read_scheduler(struct settings *settings, const struct launcher *launcher,
                                    muster_error *error)
{
    if (!is_set(launcher->host) || settings_has(settings, SETTING_SCHEDULER))
        return MUSTER_OK;

    const struct variable port_text = read_variable(launcher->port);
    int64_t port = -1;
    if (port_text.text[0] != '\0' &&
        parse_integer(port_text.text, 1, 65535, &port, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.80s\": a port is 1 to 65535",
                         launcher->port, port_text.text);
    const struct variable host = read_variable(launcher->host);
    struct address address;
    if (address_parse(host.text, ADDRESS_DIAL, &address, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.160s\"", launcher->host,
                          host.text);
    if (port > 0)
        address.port = address.last_port = (int)port;
    return settings_set(settings, SETTING_SCHEDULER, SOURCE_LAUNCHER, launcher->host,
                        address_format(&address).text, error);
}

static muster_status read_job(struct settings *settings, const struct launcher *launcher,
                              muster_error *error)
{
    const struct variable id = read_variable(launcher->job);
    /* torchrun says "none" when it was given no id. */
    if (launcher->job_prefix == NULL ||
        (launcher->job != NULL && (id.text[0] == '\0' || strcmp(id.text, "none") == 0)))
        return MUSTER_OK;
    struct variable job = {""};
    text_append(job.text, sizeof job.text, "%s%s", launcher->job_prefix, id.text);
    return settings_set(settings, SETTING_JOB, SOURCE_LAUNCHER,
                        launcher->job != NULL ? launcher->job : launcher->host, job.text, error);
}

static muster_status read_mindspore_role(struct settings *settings, muster_error *error)
{
    const struct variable role = read_variable("MS_ROLE");
    if (role.text[0] == '\0' || settings_has(settings, SETTING_ROLE))
        return MUSTER_OK;
    if (strcmp(role.text, "MS_SCHED") == 0) {
        const struct variable port = read_variable("MS_SCHED_PORT");
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "MS_ROLE is \"MS_SCHED\", but the scheduler is a program of its own; run "
                         "`musterd scheduler --listen %.253s:%.5s --tls-dir DIR`",
                         read_variable("MS_SCHED_HOST").text,
                         port.text[0] != '\0' ? port.text : "7470");
    }
    static const char *const roles[] = {"MS_WORKER", "MS_SERVER", "MS_PSERVER", NULL};
    int index;
    if (parse_choice(role.text, roles, &index, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "MS_ROLE is \"%.80s\"", role.text);
    return settings_set(settings, SETTING_ROLE, SOURCE_LAUNCHER, "MS_ROLE",
                        index == 0 ? "worker" : "server", error);
}

static muster_status read_launcher(struct settings *settings, const struct launcher *launcher,
                                   muster_error *error)
{
    const struct {
        enum setting setting;
        const char *variable;
    } plain[] = {{SETTING_NODE_ID, launcher->node_id},
                 {SETTING_RANK, launcher->rank},
                 {SETTING_WORKERS, launcher->workers[0]},
                 {SETTING_WORKERS, launcher->workers[1]},
                 {SETTING_SERVERS, launcher->servers}};

    muster_status status = read_scheduler(settings, launcher, error);
    if (status == MUSTER_OK)
        status = read_job(settings, launcher, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(plain); i++)
        status = settings_set(settings, plain[i].setting, SOURCE_LAUNCHER, plain[i].variable,
                              read_variable(plain[i].variable).text, error);
    return status;
}

muster_status settings_read_launchers(struct settings *settings, muster_error *error)
{
    /* Under `muster run`, the others' ranks are the launcher's own, not this process's. */
    if (is_set("MUSTER_LOCAL_RANK"))
        return MUSTER_OK;

    const muster_status status = read_mindspore_role(settings, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(launchers); i++) {
        if (is_set(launchers[i].markers[0]) || is_set(launchers[i].markers[1]))
            return read_launcher(settings, &launchers[i], error);
    }
    return status;
}
