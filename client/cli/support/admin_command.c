#include "client/cli/support/admin_command.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/support/private_run.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/rpc/json.h"

enum {
    PAUSE_MS = 200
};

const enum setting admin_settings[] = {SETTING_SCHEDULER, SETTING_TLS_DIR, SETTING_TLS_CA,
                                       SETTING_TLS_SERVER_NAME, SETTING_INSECURE};

muster_status admin_check_settings(const struct settings *settings, muster_error *error)
{
    bool uses_tls;
    if (settings_has(settings, SETTING_SCHEDULER))
        return settings_choose_tls(settings, &uses_tls, error);
    if (settings->values[SETTING_TLS_DIR].source == SOURCE_OPTION ||
        settings->values[SETTING_INSECURE].source == SOURCE_OPTION)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--scheduler is missing");
    return MUSTER_OK;
}

bool admin_settings_of_private_run(const struct path *directory, const char *address,
                                   struct settings *out)
{
    settings_init(out);
    return settings_set(out, SETTING_SCHEDULER, SOURCE_OPTION, "", address, NULL) == MUSTER_OK &&
           settings_set(out, SETTING_TLS_DIR, SOURCE_OPTION, "",
                        path_join(directory->text, "admin").text, NULL) == MUSTER_OK;
}

void *admin_call(struct admin *admin, const struct rpc_method *method,
                 const ProtobufCMessage *request)
{
    /* The request may point into the last response. */
    struct arena previous = admin->query.arena;
    void *response;
    admin->query.arena = MESSAGE_ARENA_INIT;
    admin->error.status = query_call(&admin->query, method, request, &response, &admin->error);
    arena_fini(&previous);
    return admin->error.status == MUSTER_OK ? response : NULL;
}

void admin_pause(void)
{
    fflush(stdout);
    poll(NULL, 0, PAUSE_MS);
}

void *admin_call_with_retries(struct admin *admin, const struct rpc_method *method,
                              const ProtobufCMessage *request)
{
    const int64_t deadline_ms = clock_now_ms() + setting_default(SETTING_SCHEDULER_TIMEOUT);
    void *response;
    while ((response = admin_call(admin, method, request)) == NULL && !admin->is_private &&
           (admin->error.status == MUSTER_UNAVAILABLE ||
            admin->error.status == MUSTER_DEADLINE_EXCEEDED) &&
           clock_now_ms() < deadline_ms)
        admin_pause();
    return response;
}

muster_status admin_print_json(const ProtobufCMessage *message, muster_error *error)
{
    struct buffer line = {0};
    const bool is_encoded = json_encode(message, &line);
    if (is_encoded)
        printf("%.*s\n", (int)buffer_size(&line), (const char *)buffer_data(&line));
    buffer_fini(&line);
    return is_encoded ? MUSTER_OK : error_no_memory(error);
}

struct search {
    const struct admin *admin;
    struct settings *found;
    int count;
};

static void look_in(void *context, const struct path *directory, const char *address)
{
    struct search *search = context;
    struct settings settings;
    if (!admin_settings_of_private_run(directory, address, &settings))
        return;
    Muster__V1__GetJobRequest request = MUSTER__V1__GET_JOB_REQUEST__INIT;
    request.job = search->admin->job;
    request.run_id = search->admin->run_id;
    struct query query;
    void *response;
    if (query_init(&query, &settings, NULL) == MUSTER_OK &&
        query_call(&query, &method_get_job, &request.base, &response, NULL) == MUSTER_OK) {
        *search->found = settings;
        search->count++;
    }
    query_fini(&query);
}

static muster_status find_private_run(struct admin *admin, struct settings *out)
{
    struct search search = {admin, out};
    admin->is_private = true;
    private_run_each(look_in, &search);
    if (search.count == 0)
        return error_set(&admin->error, MUSTER_NOT_FOUND,
                         "no private run of yours has a job \"%s\"; --scheduler asks a shared one",
                         admin->job);
    if (search.count > 1)
        return error_set(&admin->error, MUSTER_FAILED_PRECONDITION,
                         "%d private runs of yours have a job \"%s\"; choose one with --run-id, "
                         "which `muster status` shows",
                         search.count, admin->job);
    return MUSTER_OK;
}

static int connect_and_run(const struct admin_command *command, struct admin *admin,
                           struct settings *settings)
{
    muster_status status =
        settings_has(settings, SETTING_SCHEDULER) ? MUSTER_OK : find_private_run(admin, settings);
    if (status == MUSTER_OK)
        status = query_init(&admin->query, settings, &admin->error);
    if (status == MUSTER_OK)
        status = command->run(admin);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == MUSTER_OK)
        status = error_system(&admin->error, MUSTER_DATA_LOSS, errno, "write the output");
    query_fini(&admin->query);
    return command_spec_exit(&command->spec, status, &admin->error);
}

int admin_main(const struct admin_command *command, int argc, char **argv)
{
    const char *run_id = "";
    struct flag flags[COMMAND_MOST_FLAGS + 1];
    struct command_line line = command_spec_line(&command->spec, flags, 0);
    flags[line.flag_count++] =
        (struct flag){"run-id", "NAME", "a run of the job other than its latest", &run_id};
    char summary[1024] = "";
    text_append(summary, sizeof summary,
                "%s\nIt needs an admin certificate. Without --scheduler, it looks among your "
                "private runs.",
                command->spec.summary);
    struct settings settings;
    line.summary = summary;
    line.accepted = admin_settings;
    line.accepted_count = COUNT_OF(admin_settings);
    line.settings = &settings;
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    struct admin admin = {
        .job = line.operands[0],
        .run_id = (char *)run_id,
        .operands = line.operands + 1,
        .operand_count = line.operand_count - 1,
        .context = command->context,
    };
    if (text_check_name("JOB", admin.job, LIMIT_NAME_BYTES, &admin.error) != MUSTER_OK ||
        admin_check_settings(&settings, &admin.error) != MUSTER_OK ||
        (command->check != NULL && command->check(&admin) != MUSTER_OK))
        return flags_refuse(&line, &admin.error);
    return connect_and_run(command, &admin, &settings);
}
