/* Tests how settings are read from options, variables and other launchers. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/node/options.h"
#include "client/process/cores.h"
#include "common/base/file.h"
#include "common/base/sized_struct.h"
#include "tests/support/unit.h"

static struct settings settings;
static muster_error error;

#define WITH(...) ((char *[]){__VA_ARGS__, NULL})

static muster_status resolve(muster_node_options options, char **variables)
{
    clearenv();
    for (; *variables != NULL; variables++)
        putenv(*variables);
    return options_resolve(&options, &settings, &error);
}

static muster_status resolve_variables(char **variables)
{
    return resolve((muster_node_options){0}, variables);
}

static void defaults_are_the_documented_ones(void)
{
    CHECK_NUMBER(resolve_variables(WITH("MUSTER_JOB=", "MUSTER_PORT=tcp://10.0.0.1:80")),
                 MUSTER_OK);
    CHECK(!settings_has(&settings, SETTING_JOB));
    CHECK_NUMBER(settings_number(&settings, SETTING_NODE_TIMEOUT), 10000);
    CHECK_NUMBER(settings_number(&settings, SETTING_JOIN_TIMEOUT), 900000);
    CHECK_NUMBER(settings_number(&settings, SETTING_TRANSPORT), MUSTER_TRANSPORT_AUTO);
    CHECK_NUMBER(settings_stated(&settings, SETTING_TRANSPORT), 0);
}

static void an_option_beats_a_variable_which_beats_a_launcher(void)
{
    char **variables = WITH("MUSTER_WORKERS=3", "WORLD_SIZE=4", "RANK=2", "MUSTER_ORDER=nonsense");
    CHECK_NUMBER(resolve((muster_node_options){.order = MUSTER_ORDER_ID}, variables), MUSTER_OK);
    CHECK_NUMBER(settings_number(&settings, SETTING_WORKERS), 3);
    CHECK_NUMBER(settings_number(&settings, SETTING_RANK), 2);
    CHECK_NUMBER(
        resolve((muster_node_options){.workers = 5, .has_rank = 1, .order = MUSTER_ORDER_ID},
                variables),
        MUSTER_OK);
    CHECK_NUMBER(settings_number(&settings, SETTING_WORKERS), 5);
    CHECK_NUMBER(settings_number(&settings, SETTING_RANK), 0);
    CHECK_NUMBER(settings_number(&settings, SETTING_ORDER), MUSTER_ORDER_ID);
}

static void values_from_a_windows_file_work(void)
{
    CHECK_NUMBER(resolve_variables(WITH("MUSTER_JOB=\xEF\xBB\xBF demo\r", "MUSTER_WORKERS= 4 \r",
                                        "MUSTER_TRANSPORT=TLS\r")),
                 MUSTER_OK);
    CHECK_TEXT(settings_text(&settings, SETTING_JOB), "demo");
    CHECK_NUMBER(settings_number(&settings, SETTING_WORKERS), 4);
    CHECK_NUMBER(settings_number(&settings, SETTING_TRANSPORT), MUSTER_TRANSPORT_TLS);
}

static void a_bad_value_is_refused_by_name(void)
{
    static char *const cases[][2] = {
        {"MUSTER_WORKERS=4x", "MUSTER_WORKERS is \"4x\": expected a whole number from 1 to 100000"},
        {"MUSTER_NODE_TIMEOUT=100ms",
         "MUSTER_NODE_TIMEOUT is \"100ms\": expected a duration from 200ms"},
        {"MUSTER_TRANSPORT=udp", "expected auto, tls or plaintext"},
        {"MUSTER_INSECURE=maybe", "MUSTER_INSECURE is \"maybe\""},
        {"MUSTER_SCHEDULER=host:99999", "a port is 1 to 65535"},
        {"MUSTER_JOB=a\x1B[0m", "MUSTER_JOB is \"a\\x1b[0m\""},
        {"MUSTER_TLS_SERVER_NAME=host:1", "without a port"},
        {"WORLD_SIZE=-2", "WORLD_SIZE is \"-2\""},
        {"MS_ROLE=MS_SCHED", "musterd scheduler --listen"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(resolve_variables(WITH(cases[i][0])), MUSTER_INVALID_ARGUMENT, &error,
                    cases[i][1]);
    CHECK_FAILS(resolve_variables(WITH("MS_SCHED_HOST=h", "MS_SCHED_PORT=70000")),
                MUSTER_INVALID_ARGUMENT, &error,
                "MS_SCHED_PORT is \"70000\": a port is 1 to 65535");
    CHECK_FAILS(resolve((muster_node_options){.transport = 9}, WITH("A=")), MUSTER_INVALID_ARGUMENT,
                &error, "options.transport is \"9\"");
    CHECK_FAILS(resolve((muster_node_options){.op_timeout_ms = -1}, WITH("A=")),
                MUSTER_INVALID_ARGUMENT, &error, "options.op_timeout_ms");
}

static void other_launchers_are_understood(void)
{
    CHECK_NUMBER(
        resolve_variables(WITH("MS_ROLE=MS_PSERVER", "MS_SCHED_HOST=::1", "MS_SCHED_PORT=8000",
                               "MS_WORKER_NUM=2", "MS_SERVER_NUM=1", "MS_NODE_ID=s0")),
        MUSTER_OK);
    CHECK_TEXT(settings_text(&settings, SETTING_SCHEDULER), "[::1]:8000");
    CHECK_TEXT(settings_text(&settings, SETTING_JOB), "default");
    CHECK_TEXT(settings_text(&settings, SETTING_NODE_ID), "s0");
    CHECK_NUMBER(settings_number(&settings, SETTING_ROLE), MUSTER_ROLE_SERVER);
    CHECK_NUMBER(settings_number(&settings, SETTING_SERVERS), 1);

    CHECK_NUMBER(resolve_variables(WITH("DMLC_TRACKER_URI=t", "DMLC_TRACKER_PORT=9",
                                        "DMLC_TASK_ID=7", "DMLC_NUM_WORKER=8")),
                 MUSTER_OK);
    CHECK_TEXT(settings_text(&settings, SETTING_SCHEDULER), "t:9");
    CHECK_NUMBER(settings_number(&settings, SETTING_WORKERS), 8);

    CHECK_NUMBER(resolve_variables(WITH("SLURM_PROCID=1", "SLURM_NTASKS=2", "SLURM_JOB_ID=55",
                                        "JOB_COMPLETION_INDEX=0")),
                 MUSTER_OK);
    CHECK_TEXT(settings_text(&settings, SETTING_JOB), "slurm-55");
    CHECK_NUMBER(settings_number(&settings, SETTING_RANK), 1);
}

static void the_innermost_launcher_wins(void)
{
    CHECK_NUMBER(
        resolve_variables(WITH("SLURM_PROCID=1", "SLURM_NTASKS=2", "RANK=5", "WORLD_SIZE=16")),
        MUSTER_OK);
    CHECK_NUMBER(settings_number(&settings, SETTING_RANK), 5);
    CHECK_NUMBER(settings_number(&settings, SETTING_WORKERS), 16);
    CHECK_NUMBER(resolve_variables(WITH("SLURM_PROCID=1", "SLURM_NTASKS=2", "MUSTER_LOCAL_RANK=3")),
                 MUSTER_OK);
    CHECK(!settings_has(&settings, SETTING_RANK));
}

static void each_slurm_step_is_a_job_of_its_own(void)
{
    static char *const cases[][5] = {
        {"slurm-77", "SLURM_STEP_ID=0"},
        {"slurm-77.1", "SLURM_STEP_ID=1"},
        {"slurm-77.1", "SLURM_STEP_ID=1", "MUSTER_WORKERS=2"},
        {"slurm-77.0-restart2", "SLURM_STEP_ID=0", "SLURM_RESTART_COUNT=2"},
        {"slurm-77.1", "SLURM_STEP_ID=1", "PMI_RANK=1", "PMI_SIZE=2"},
        {"slurm-77.1", "SLURM_STEP_ID=1", "RANK=1", "WORLD_SIZE=2"},
        {"slurm-77.1", "SLURM_STEP_ID=1", "WORLD_SIZE=2"},
        /* These say that the job has members in other steps. */
        {"slurm-77", "SLURM_STEP_ID=1", "MUSTER_SERVERS=1"},
        {"slurm-77", "SLURM_STEP_ID=1", "MUSTER_WORKERS=4"},
        /* A task that runs mpiexec has a world of its own, for which Slurm has no name. */
        {"", "SLURM_STEP_ID=1", "PMI_RANK=1", "PMI_SIZE=2", "MPI_LOCALRANKID=1"},
        {"", "SLURM_STEP_ID=1", "PMI_RANK=1", "PMI_SIZE=8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_NUMBER(
            resolve_variables(WITH("SLURM_JOB_ID=77", "SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=2",
                                   cases[i][1], cases[i][2], cases[i][3], cases[i][4])),
            MUSTER_OK);
        CHECK_TEXT(settings_text(&settings, SETTING_JOB), cases[i][0]);
        CHECK_NUMBER(settings_number(&settings, SETTING_RANK), 1);
    }
}

static void other_launches_are_told_apart(void)
{
    static char *const cases[][4] = {
        {"mpiexec in job 77", "SLURM_JOB_ID=77"},
        {"mpiexec in job 77[3].head", "PBS_JOBID=77[3].head"},
        {"mpiexec in job 77[3]", "LSB_JOBID=77", "LSB_BATCH_JID=77[3]"},
        {"mpiexec in job f2x", "SLURM_JOB_ID=77", "FLUX_JOB_ID=f2x"},
        {"mpiexec in job a-b", "PBS_JOBID=77", "PALS_APID=a-b"},
        {""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_NUMBER(resolve_variables(WITH("PMI_RANK=1", "PMI_SIZE=2", cases[i][1], cases[i][2])),
                     MUSTER_OK);
        CHECK_TEXT(settings.step_id, cases[i][0]);
    }

    /* Every torchrun has this port unless it is given another. */
    char host[HOST_NAME_MAX + 1] = "";
    char expected[sizeof settings.step_id] = "";
    CHECK(gethostname(host, sizeof host) == 0);
    snprintf(expected, sizeof expected, "torchrun at port 29500 on %s", host);
    CHECK_NUMBER(resolve_variables(WITH("TORCHELASTIC_RUN_ID=none", "MASTER_PORT=29500", "RANK=1",
                                        "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2")),
                 MUSTER_OK);
    CHECK_TEXT(settings.step_id, expected);
    CHECK_NUMBER(resolve_variables(WITH("TORCHELASTIC_RUN_ID=none", "MASTER_PORT=29500", "RANK=1",
                                        "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=2")),
                 MUSTER_OK);
    CHECK_TEXT(settings.step_id, "torchrun at port 29500");
}

static void tls_must_be_chosen_or_declined(void)
{
    bool uses_tls = false;
    CHECK_NUMBER(resolve_variables(WITH("MUSTER_INSECURE=0")), MUSTER_OK);
    CHECK_FAILS(settings_choose_tls(&settings, &uses_tls, &error), MUSTER_INVALID_ARGUMENT, &error,
                "MUSTER_TLS_DIR");
    CHECK_NUMBER(resolve_variables(WITH("MUSTER_INSECURE=1", "MUSTER_TLS_DIR=d")), MUSTER_OK);
    CHECK_FAILS(settings_choose_tls(&settings, &uses_tls, &error), MUSTER_INVALID_ARGUMENT, &error,
                "contradict");
    CHECK_NUMBER(resolve((muster_node_options){.tls_dir = "d"}, WITH("MUSTER_INSECURE=1")),
                 MUSTER_OK);
    CHECK(settings_choose_tls(&settings, &uses_tls, &error) == MUSTER_OK && uses_tls);
}

static void options_of_other_releases_are_read_or_refused(void)
{
    struct {
        muster_node_options known;
        int64_t later;
    } stated = {
        {.size = offsetof(muster_node_options, job), .scheduler = "s", .job = "beyond the size"}};
    muster_node_options copy;
    CHECK_NUMBER(options_copy(&copy, sizeof copy, &stated, "T", &error), MUSTER_OK);
    CHECK(copy.scheduler != NULL && copy.job == NULL);
    stated.known.size = sizeof stated;
    CHECK_NUMBER(options_copy(&copy, sizeof copy, &stated, "T", &error), MUSTER_OK);
    stated.later = 1;
    CHECK_FAILS(options_copy(&copy, sizeof copy, &stated, "T", &error), MUSTER_INVALID_ARGUMENT,
                &error, "does not have");
    stated.known.size = 0;
    CHECK_FAILS(options_copy(&copy, sizeof copy, &stated, "T", &error), MUSTER_INVALID_ARGUMENT,
                &error, "sizeof(T)");
}

static void put(const char *root, const char *directory, const char *name, const char *text)
{
    const struct path path = path_join(root, directory);
    REQUIRE(file_make_directories(path.text, 0700, NULL) == MUSTER_OK);
    REQUIRE(file_create(path_join(path.text, name).text, 0600, text, strlen(text), NULL) ==
            MUSTER_OK);
}

static void the_tightest_cgroup_quota_counts(void)
{
    char root[] = "cgroups-XXXXXX";
    REQUIRE(mkdtemp(root) != NULL);
    CHECK_NUMBER(cores_quota(root), UINT32_MAX);
    put(root, "proc/self", "cgroup", "0::/pod/container\n");
    put(root, "sys/fs/cgroup/pod/container", "cpu.max", "max 100000\n");
    CHECK_NUMBER(cores_quota(root), UINT32_MAX);
    put(root, "sys/fs/cgroup/pod", "cpu.max", "350000 100000\n");
    CHECK_NUMBER(cores_quota(root), 3);
    put(root, "sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "50000\n");
    put(root, "sys/fs/cgroup/cpu", "cpu.cfs_period_us", "100000\n");
    CHECK_NUMBER(cores_quota(root), 0);
    file_remove_tree(root);
}

static void only_the_idle_time_of_the_own_cores_counts(void)
{
    char root[] = "stat-XXXXXX";
    const struct core_mask own = {.bytes = {0x01, 0x04}, .size = 2};
    REQUIRE(mkdtemp(root) != NULL);
    CHECK_NUMBER(cores_idle_ms(root, &own), 0);
    put(root, "proc", "stat",
        "cpu  9 9 9 9999 9 9\ncpu0 1 2 3 100 5 6\ncpu1 1 2 3 2000 5 6\ncpu10 1 2 3 30 5 6\n"
        "cpu64 1 2 3 4000 5 6\nintr 1 2 3 4\n");
    CHECK_NUMBER(cores_idle_ms(root, &own), 1300);
    file_remove_tree(root);
}

UNIT_MAIN(CASE(defaults_are_the_documented_ones),
          CASE(an_option_beats_a_variable_which_beats_a_launcher),
          CASE(values_from_a_windows_file_work), CASE(a_bad_value_is_refused_by_name),
          CASE(other_launchers_are_understood), CASE(the_innermost_launcher_wins),
          CASE(each_slurm_step_is_a_job_of_its_own), CASE(other_launches_are_told_apart),
          CASE(tls_must_be_chosen_or_declined), CASE(options_of_other_releases_are_read_or_refused),
          CASE(the_tightest_cgroup_quota_counts), CASE(only_the_idle_time_of_the_own_cores_counts))
