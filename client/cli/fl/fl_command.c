#include "client/cli/fl/fl_command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/rpc/message.h"

Muster__V1__FederationStatus *fl_get_status(struct fl *fl, int32_t history)
{
    arena_fini(&fl->arena);
    fl->arena = MESSAGE_ARENA_INIT;
    Muster__V1__GetStatusRequest request = MUSTER__V1__GET_STATUS_REQUEST__INIT;
    request.history = history;
    struct call_attempt call = {
        .method = &method_get_status, .request = &request.base, .arena = &fl->arena};
    return failover_client_send(&fl->failover, &call, &fl->error) == MUSTER_OK ? call.response
                                                                               : NULL;
}

muster_status fl_call_and_print(struct fl *fl, struct call_attempt *call)
{
    const muster_status status = failover_client_send(&fl->failover, call, &fl->error);
    if (status == MUSTER_OK)
        printf("%s\n", call->message);
    return status;
}

static muster_status check(const struct fl_command *command, struct fl *fl, const char *server,
                           const char *timeout, int64_t *timeout_ms)
{
    if (server == NULL)
        return error_set(&fl->error, MUSTER_INVALID_ARGUMENT, "--server is missing");
    if (parse_duration(timeout, 1, timeout_ms, &fl->error) != MUSTER_OK)
        return error_wrap(&fl->error, MUSTER_INVALID_ARGUMENT, "--timeout is \"%.40s\"", timeout);
    return command->check != NULL ? command->check(fl) : MUSTER_OK;
}

int fl_main(const struct fl_command *command, int argc, char **argv)
{
    static const enum setting accepted[] = {SETTING_TLS_DIR, SETTING_TLS_CA,
                                            SETTING_TLS_SERVER_NAME, SETTING_INSECURE};
    const char *server = NULL;
    const char *timeout = "1m";
    struct flag flags[COMMAND_MOST_FLAGS] = {
        {"server", "HOST:PORT", "any server of the instance, or several with commas", &server},
        {"timeout", "DURATION", "how long to wait out safe mode (default 1m)", &timeout},
    };
    struct command_line line = command_spec_line(&command->spec, flags, 2);
    char arguments[200] = "";
    text_append(arguments, sizeof arguments, "%s%s--server HOST:PORT --tls-dir DIR", line.arguments,
                line.arguments[0] != '\0' ? " " : "");
    struct settings settings;
    line.arguments = arguments;
    line.accepted = accepted;
    line.accepted_count = COUNT_OF(accepted);
    line.settings = &settings;
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    struct fl fl = {.operands = line.operands, .context = command->context};
    int64_t timeout_ms = 0;
    bool uses_tls;
    if (check(command, &fl, server, timeout, &timeout_ms) != MUSTER_OK ||
        settings_choose_tls(&settings, &uses_tls, &fl.error) != MUSTER_OK)
        return flags_refuse(&line, &fl.error);
    muster_status status = failover_client_init(&fl.failover, server, &settings, &fl.error);
    fl.failover.timeout_ms = timeout_ms;
    fl.failover.fails_fast = true;
    if (status == MUSTER_OK)
        status = command->run(&fl);
    if (status == MUSTER_OK && fflush(stdout) != 0)
        status = error_system(&fl.error, MUSTER_UNAVAILABLE, errno, "write the output");
    failover_client_fini(&fl.failover);
    arena_fini(&fl.arena);
    return command_spec_exit(&command->spec, status, &fl.error);
}
