#include "client/cli/admin/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/support/admin_command.h"
#include "client/cli/support/job_table.h"
#include "client/cli/support/private_run.h"
#include "common/config/flags.h"

struct status {
    const char *job; /* NULL to list all jobs. */
    const char *run_id;
    bool is_json;
    bool is_private;
    size_t shown;
    muster_error error;
};

static muster_status print_job(struct status *status, const Muster__V1__Job *job)
{
    if (!status->is_json) {
        printf("%s", status->shown++ > 0 ? "\n" : "");
        job_table_print(job);
        return MUSTER_OK;
    }
    status->shown++;
    return admin_print_json(&job->base, &status->error);
}

static muster_status gather(struct buffer *all, const void *pointers, size_t count,
                            muster_error *error)
{
    return buffer_append(all, pointers, count * sizeof(void *)) ? MUSTER_OK
                                                                : error_no_memory(error);
}

/* Fetches all pages of the job, and prints them as one reply. */
static muster_status show_job(struct status *status, struct query *query, const char *name)
{
    Muster__V1__GetJobRequest request = MUSTER__V1__GET_JOB_REQUEST__INIT;
    request.job = (char *)name;
    request.run_id = (char *)status->run_id;
    struct buffer nodes = {0};
    void *response;
    Muster__V1__Job *job = NULL;
    muster_status result;
    while ((result = query_call(query, &method_get_job, &request.base, &response,
                                &status->error)) == MUSTER_OK) {
        Muster__V1__Job *page = response;
        job = job != NULL ? job : page;
        result = gather(&nodes, page->nodes, page->n_nodes, &status->error);
        request.run_id = job->run_id;
        request.page_token = page->next_page_token;
        if (result != MUSTER_OK || request.page_token[0] == '\0')
            break;
    }
    if (result == MUSTER_OK) {
        job->next_page_token = "";
        job->nodes = (Muster__V1__Node **)nodes.memory;
        job->n_nodes = buffer_size(&nodes) / sizeof(void *);
        result = print_job(status, job);
    }
    buffer_fini(&nodes);
    return result;
}

static muster_status show_all(struct status *status, struct query *query)
{
    Muster__V1__ListJobsRequest request = MUSTER__V1__LIST_JOBS_REQUEST__INIT;
    struct buffer all = {0};
    void *response;
    muster_status result;
    while ((result = query_call(query, &method_list_jobs, &request.base, &response,
                                &status->error)) == MUSTER_OK) {
        const Muster__V1__ListJobsResponse *page = response;
        result = gather(&all, page->jobs, page->n_jobs, &status->error);
        request.page_token = page->next_page_token;
        if (result != MUSTER_OK || request.page_token[0] == '\0')
            break;
    }
    Muster__V1__Job *const *jobs = (Muster__V1__Job *const *)all.memory;
    const size_t count = result == MUSTER_OK ? buffer_size(&all) / sizeof(void *) : 0;
    if (count > 1 && !status->is_json && !status->is_private) {
        job_table_print_list(jobs, count);
        status->shown += count;
    } else {
        for (size_t i = 0; result == MUSTER_OK && i < count; i++)
            result = show_job(status, query, jobs[i]->job);
    }
    buffer_fini(&all);
    return result;
}

static muster_status show(struct status *status, const struct settings *settings)
{
    struct query query;
    muster_status result = query_init(&query, settings, &status->error);
    if (result == MUSTER_OK)
        result =
            status->job != NULL ? show_job(status, &query, status->job) : show_all(status, &query);
    query_fini(&query);
    return result;
}

/* Shows one private run. It is not an error if the run ends while we ask. */
static void show_private_run(void *context, const struct path *directory, const char *address)
{
    struct settings settings;
    if (admin_settings_of_private_run(directory, address, &settings))
        show(context, &settings);
}

static muster_status show_private_runs(struct status *status)
{
    status->is_private = true;
    private_run_each(show_private_run, status);
    if (status->shown == 0 && status->job != NULL)
        return error_set(&status->error, MUSTER_NOT_FOUND,
                         "no private run of yours has a job \"%s\"; --scheduler asks a shared one",
                         status->job);
    return MUSTER_OK;
}

static muster_status check_usage(const struct status *status, const struct settings *settings,
                                 muster_error *error)
{
    if (status->run_id[0] != '\0' && status->job == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--run-id needs a JOB");
    return admin_check_settings(settings, error);
}

int command_status(int argc, char **argv)
{
    struct status status = {.run_id = ""};
    const char *json = NULL;
    const struct flag flags[] = {
        {"json", NULL, "print GetJob's reply; without JOB, one line for each job", &json},
        {"run-id", "NAME", "an earlier run of the job", &status.run_id},
    };
    struct settings settings;
    struct command_line line = {
        .command = "muster status",
        .arguments = "[JOB] [--json] [--scheduler HOST:PORT --tls-dir DIR]",
        .summary = "Shows a job's nodes and who they wait for, or lists the jobs. It "
                   "needs an admin certificate.\n"
                   "Without a scheduler, it shows your private runs on this host.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .accepted = admin_settings,
        .accepted_count = COUNT_OF(admin_settings),
        .settings = &settings,
        .most_operands = 1,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    status.job = line.operand_count > 0 ? line.operands[0] : NULL;
    status.is_json = json != NULL;
    if (check_usage(&status, &settings, &status.error) != MUSTER_OK)
        return flags_refuse(&line, &status.error);

    if ((settings_has(&settings, SETTING_SCHEDULER) ? show(&status, &settings)
                                                    : show_private_runs(&status)) != MUSTER_OK) {
        fprintf(stderr, "%s: %s\n", line.command, status.error.message);
        return EXIT_FAILURE;
    }
    if (status.shown == 0 && !status.is_json)
        printf("%s\n",
               status.is_private ? "no private runs; --scheduler asks a shared one" : "no jobs");
    return EXIT_SUCCESS;
}
