#include "client/cli/fl/command.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/fl/fl_command.h"
#include "client/cli/fl/new.h"
#include "client/cli/fl/view.h"
#include "client/cli/support/admin_command.h"
#include "common/base/parse.h"
#include "common/config/flags.h"

enum {
    WATCH_PAUSE_MS = 500
};

struct options {
    const char *is_json;
    const char *watches;
    const char *history;
    const char *iteration;
    const char *instance;
    int64_t rows;
    Muster__V1__GetModelRequest request;
};

static muster_status read_number(struct fl *fl, const char *flag, const char *text, int64_t least,
                                 int64_t most, int64_t *out)
{
    if (text != NULL && parse_integer(text, least, most, out, &fl->error) != MUSTER_OK)
        return error_wrap(&fl->error, MUSTER_INVALID_ARGUMENT, "%s is \"%.40s\"", flag, text);
    return MUSTER_OK;
}

static muster_status check_status(struct fl *fl)
{
    struct options *options = fl->context;
    return read_number(fl, "--history", options->history, 0, LIMIT_HISTORY, &options->rows);
}

static muster_status show(struct fl *fl)
{
    const struct options *options = fl->context;
    const bool is_redrawn = options->watches != NULL && isatty(STDOUT_FILENO);
    for (uint64_t attempt = 0;; usleep(WATCH_PAUSE_MS * 1000)) {
        const Muster__V1__FederationStatus *status =
            fl_get_status(fl, options->is_json != NULL ? (int32_t)options->rows : LIMIT_HISTORY);
        if (status == NULL)
            return fl->error.status;
        /* Once a server has answered, wait out its restarts. */
        fl->failover.fails_fast = false;
        const bool is_last = options->watches == NULL || status->state == INSTANCE_STATE(FINISHED);
        if (options->is_json != NULL) {
            if (admin_print_json(&status->base, &fl->error) != MUSTER_OK)
                return fl->error.status;
        } else if (options->watches == NULL || is_redrawn) {
            printf("%s", is_redrawn ? "\033[H\033[J" : "");
            view_print_status(status, (size_t)options->rows);
        } else {
            view_print_new_attempts(status, &attempt);
            if (is_last)
                view_print_curve(status);
        }
        if (is_last || fflush(stdout) != 0)
            return MUSTER_OK;
    }
}

static int command_fl_status(int argc, char **argv)
{
    struct options options = {.rows = 10};
    const struct flag flags[] = {
        {"watch", NULL, "go on showing it until the instance has finished", &options.watches},
        {"history", "N", "how many attempts to list (default 10)", &options.history},
        {"json", NULL, "print GetStatus's reply", &options.is_json},
    };
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl status",
                     .arguments = "[--watch] [--json]",
                     .summary = "Shows an instance's progress, and its loss curve.",
                     .flags = flags,
                     .flag_count = COUNT_OF(flags)},
            .check = check_status,
            .run = show,
            .context = &options,
        },
        argc, argv);
}

static muster_status enable(struct fl *fl)
{
    const Muster__V1__EnableRequest request = MUSTER__V1__ENABLE_REQUEST__INIT;
    return fl_call_and_print(
        fl, &(struct call_attempt){.method = &method_enable, .request = &request.base});
}

static int command_fl_enable(int argc, char **argv)
{
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl enable",
                     .arguments = "",
                     .summary = "Lets a disabled instance go on."},
            .run = enable,
        },
        argc, argv);
}

static muster_status disable(struct fl *fl)
{
    const Muster__V1__DisableRequest request = MUSTER__V1__DISABLE_REQUEST__INIT;
    return fl_call_and_print(
        fl, &(struct call_attempt){.method = &method_disable, .request = &request.base});
}

static int command_fl_disable(int argc, char **argv)
{
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl disable",
                     .arguments = "",
                     .summary = "Fails the attempt that is under way, and admits nobody "
                                "until `muster fl enable`."},
            .run = disable,
        },
        argc, argv);
}

static muster_status query(struct fl *fl)
{
    const Muster__V1__FederationStatus *status = fl_get_status(fl, 0);
    if (status == NULL)
        return fl->error.status;
    json_t *plan = json_loads(status->plan, 0, NULL);
    if (plan == NULL)
        return error_set(&fl->error, MUSTER_NOT_FOUND, "there is no instance%s%s",
                         status->safe_mode[0] != '\0' ? " yet: " : "", status->safe_mode);
    json_dumpf(plan, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    printf("\n");
    json_decref(plan);
    return MUSTER_OK;
}

static int command_fl_query(int argc, char **argv)
{
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl query",
                     .arguments = "",
                     .summary = "Prints the instance's plan, as `muster fl new --plan` takes it."},
            .run = query,
        },
        argc, argv);
}

static muster_status check_export(struct fl *fl)
{
    struct options *options = fl->context;
    int64_t iteration = 0;
    int64_t instance = 0;
    if (read_number(fl, "--iteration", options->iteration, 0, UINT32_MAX, &iteration) !=
            MUSTER_OK ||
        read_number(fl, "--instance", options->instance, 1, INT64_MAX, &instance) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    options->request.iteration = (uint64_t)iteration;
    options->request.instance = (uint64_t)instance;
    if (options->iteration != NULL)
        options->request.which_case = MUSTER__V1__GET_MODEL_REQUEST__WHICH_ITERATION;
    return MUSTER_OK;
}

static muster_status export_model(struct fl *fl)
{
    struct call_attempt call = {.method = &method_get_model,
                                .request = &((struct options *)fl->context)->request.base};
    muster_status status = failover_client_send(&fl->failover, &call, &fl->error);
    if (status == MUSTER_DEADLINE_EXCEEDED)
        return error_set(&fl->error, MUSTER_NOT_FOUND, "%s", call.message);
    if (status != MUSTER_OK)
        return status;
    const muster_model *model = &call.model_buffer->model;
    status = model_buffer_save(fl->operands[0], model->tensors, model->count, model->metadata,
                               &fl->error);
    if (status == MUSTER_OK)
        printf("exported instance %" PRIu64 ", iteration %" PRIu64 "\n", model->instance,
               model->iteration);
    model_buffer_free(call.model_buffer);
    return status;
}

static int command_fl_export(int argc, char **argv)
{
    struct options options = {.request = MUSTER__V1__GET_MODEL_REQUEST__INIT};
    const struct flag flags[] = {
        {"iteration", "N", "whose model; 0 is the initial one (default the latest)",
         &options.iteration},
        {"instance", "N", "of which instance (default the present one)", &options.instance},
    };
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl export",
                     .arguments = "FILE [--iteration N]",
                     .summary = "Saves a published model as a safetensors file.",
                     .flags = flags,
                     .flag_count = COUNT_OF(flags),
                     .least_operands = 1,
                     .most_operands = 1},
            .check = check_export,
            .run = export_model,
            .context = &options,
        },
        argc, argv);
}

int command_fl(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"status", "show progress and the loss curve", command_fl_status},
        {"enable", "let the instance go on", command_fl_enable},
        {"disable", "pause the instance", command_fl_disable},
        {"new", "begin an instance, with a new or changed plan", command_fl_new},
        {"query", "print the instance's plan", command_fl_query},
        {"export", "save a model", command_fl_export},
    };
    return flags_dispatch("muster fl", subcommands, COUNT_OF(subcommands), argc, argv);
}
