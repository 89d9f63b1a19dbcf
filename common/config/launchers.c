#include "common/config/launchers.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    /* If this is not NULL and that variable is unset, the launcher's variables may come from
     * Slurm. */
    const char *own_marker;
};

/* The launchers are listed innermost first: each is commonly started by those below it. */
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
     .job_prefix = "",
     .own_marker = "TORCHELASTIC_RUN_ID"},
    {.markers = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     .rank = "OMPI_COMM_WORLD_RANK",
     .workers = {"OMPI_COMM_WORLD_SIZE"}},
    {.markers = {"PMI_RANK", "PMI_SIZE"},
     .rank = "PMI_RANK",
     .workers = {"PMI_SIZE"},
     .own_marker = "MPI_LOCALRANKID"},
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

/* The result is empty if the variable is unset. */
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

static bool are_equal(const char *name, const char *other_name)
{
    return is_set(name) && strcmp(read_variable(name).text, read_variable(other_name).text) == 0;
}

/* srun sets PMI's variables itself where Slurm uses PMI-2, and scripts often copy Slurm's into RANK
 * and WORLD_SIZE, or only the size. No other launcher is at work then. */
static bool only_repeats_slurm(const struct launcher *launcher)
{
    return launcher->own_marker != NULL && !is_set(launcher->own_marker) &&
           (!is_set(launcher->rank) || are_equal(launcher->rank, "SLURM_PROCID")) &&
           are_equal(launcher->workers[0], "SLURM_STEP_NUM_TASKS");
}

/* Steps of one allocation may run at once, and the tasks of a job that was requeued may still be
 * alive, so each gets a name of its own: "slurm-77", "slurm-77.1" or "slurm-77.0-restart2". */
static void append_slurm_step(struct variable *job)
{
    const struct variable step = read_variable("SLURM_STEP_ID");
    const struct variable restarts = read_variable("SLURM_RESTART_COUNT");
    const bool is_restarted = restarts.text[0] != '\0' && strcmp(restarts.text, "0") != 0;
    if (step.text[0] != '\0' && (is_restarted || strcmp(step.text, "0") != 0))
        text_append(job->text, sizeof job->text, ".%s", step.text);
    if (is_restarted)
        text_append(job->text, sizeof job->text, "-restart%s", restarts.text);
}

/* Returns 0 unless the variable holds a count. */
static int64_t read_count(const char *name)
{
    int64_t count;
    return parse_integer(read_variable(name).text, 1, LIMIT_ROLE_NODES, &count, NULL) == MUSTER_OK
               ? count
               : 0;
}

static int64_t launcher_size(const struct launcher *launcher)
{
    return read_count(launcher->workers[is_set(launcher->workers[0]) ? 0 : 1]);
}

/* Whether the launcher starts all of the job's workers. It does not if the settings state
 * others. */
static bool are_all_workers(const struct settings *settings, int64_t count)
{
    return count > 0 && settings_number(settings, SETTING_WORKERS) == count &&
           settings_number(settings, SETTING_ROLE) == setting_default(SETTING_ROLE);
}

static void set_step(struct settings *settings, const char *launcher, const char *id)
{
    struct variable text = {""};
    text_append(text.text, sizeof text.text, "%s %s", launcher, id);
    text_escape(settings->step_id, sizeof settings->step_id, id[0] != '\0' ? text.text : "");
}

static void name_slurm_step(struct settings *settings)
{
    struct variable id = read_variable("SLURM_JOB_ID");
    append_slurm_step(&id);
    if (is_set("SLURM_CLUSTER_NAME"))
        text_append(id.text, sizeof id.text, " on %s", read_variable("SLURM_CLUSTER_NAME").text);
    set_step(settings, "Slurm's step", id.text);
}

void settings_read_slurm_step(struct settings *settings, int64_t workers_per_task)
{
    if (are_all_workers(settings, read_count("SLURM_STEP_NUM_TASKS") * workers_per_task))
        name_slurm_step(settings);
}

/* MPICH's mpiexec gives its launch no name, but all of its ranks are in one batch job. */
static void name_mpiexec_step(struct settings *settings)
{
    static const char *const ids[] = {"PALS_APID", "FLUX_JOB_ID",   "SLURM_JOB_ID",
                                      "PBS_JOBID", "LSB_BATCH_JID", "LSB_JOBID"};
    for (size_t i = 0; settings->step_id[0] == '\0' && i < COUNT_OF(ids); i++)
        set_step(settings, "mpiexec in job", read_variable(ids[i]).text);
}

/* Launches on different hosts often have the same port. MASTER_ADDR would not do to tell them
 * apart, since the hosts of one launch may each spell it their own way. */
static void name_torchrun_step(struct settings *settings)
{
    struct variable id = read_variable("MASTER_PORT");
    char host[LIMIT_NAME_BYTES + 1] = "";
    if (id.text[0] != '\0' && are_equal("WORLD_SIZE", "LOCAL_WORLD_SIZE") &&
        gethostname(host, sizeof host - 1) == 0)
        text_append(id.text, sizeof id.text, " on %s", host);
    set_step(settings, "torchrun at port", id.text);
}

/* Reads the id of this launch, since several launches may share a job's name, such as one from a
 * certificate. */
static void read_step(struct settings *settings, const struct launcher *launcher)
{
    const char *marker = launcher->markers[0];
    const int64_t size = launcher_size(launcher);
    if (!are_all_workers(settings, size))
        return;
    const bool is_torchrun = strcmp(marker, "WORLD_SIZE") == 0 && is_set(launcher->own_marker);
    if (strcmp(marker, "SLURM_PROCID") == 0 ||
        (is_torchrun && are_equal("GROUP_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")))
        name_slurm_step(settings);
    else if (strcmp(marker, "OMPI_COMM_WORLD_RANK") == 0)
        set_step(settings, "mpirun", read_variable("PMIX_NAMESPACE").text);
    else if (strcmp(marker, "PMI_RANK") == 0)
        name_mpiexec_step(settings);
    else if (is_torchrun)
        name_torchrun_step(settings);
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
    if (strcmp(launcher->markers[0], "SLURM_PROCID") == 0 &&
        settings_number(settings, SETTING_SERVERS) == 0 &&
        are_all_workers(settings, launcher_size(launcher)))
        append_slurm_step(&job);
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
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(plain); i++)
        status = settings_set(settings, plain[i].setting, SOURCE_LAUNCHER, plain[i].variable,
                              read_variable(plain[i].variable).text, error);
    read_step(settings, launcher);
    return status == MUSTER_OK ? read_job(settings, launcher, error) : status;
}

muster_status settings_read_launchers(struct settings *settings, muster_error *error)
{
    /* Under `muster run`, the others' ranks are the launcher's own, not this process's. */
    if (is_set("MUSTER_LOCAL_RANK"))
        return MUSTER_OK;

    const muster_status status = read_mindspore_role(settings, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(launchers); i++) {
        if ((is_set(launchers[i].markers[0]) || is_set(launchers[i].markers[1])) &&
            !only_repeats_slurm(&launchers[i]))
            return read_launcher(settings, &launchers[i], error);
    }
    return status;
}
