#include "server/main/scheduler.h"

#include <stdlib.h>

#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/protocol/scheduler/methods.h"
#include "server/main/daemon.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/rpc/metrics.h"
#include "server/scheduler/rpc/service.h"
#include "server/scheduler/store/sqlite_store.h"

struct scheduler_daemon {
    struct daemon daemon;
    const char *state_path;
    struct store *store;
    struct service *service;
};

static muster_status restore(struct scheduler_daemon *scheduler, muster_error *error)
{
    struct daemon *daemon = &scheduler->daemon;
    const char *path = scheduler->state_path;
    muster_status status =
        path != NULL ? sqlite_store_new(path, &daemon->log, &scheduler->store, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status =
            service_new(daemon->loop,
                        &(struct service_options){
                            .log = &daemon->log, .store = scheduler->store, .relay = daemon->relay},
                        &scheduler->service, error);
    return status == MUSTER_OK || path == NULL ? status
                                               : error_wrap(error, status, "open state %s", path);
}

static muster_status serve(struct scheduler_daemon *scheduler, muster_error *error)
{
    struct daemon *daemon = &scheduler->daemon;
    int fd = -1;
    if (scheduler->state_path != NULL)
        text_append(daemon->saved_lists.text, sizeof daemon->saved_lists.text, "%s.crl",
                    scheduler->state_path);
    muster_status status = daemon_start(daemon, error);
    if (status == MUSTER_OK)
        status = restore(scheduler, error);
    if (status == MUSTER_OK)
        status = daemon_listen(daemon, &fd, error);
    if (status == MUSTER_OK)
        status = service_listen(scheduler->service, fd, daemon->credentials, error);
    if (status != MUSTER_OK)
        return status;

    if (scheduler->store == NULL)
        log_write(
            &daemon->log, LOG_LEVEL_WARNING,
            "no --state: a restart loses every job, with its ranks and keys; collectives that "
            "are running go on, but no job can recover, scale or finish");
    status = daemon_serve(daemon,
                          &(struct daemon_hooks){.context = scheduler->service,
                                                 .renew = service_renew,
                                                 .write_metrics = service_write_metrics},
                          error);
    return status == MUSTER_OK ? service_check(scheduler->service, error) : status;
}

static int run_to_end(struct scheduler_daemon *scheduler, const char *command)
{
    muster_error error;
    const muster_status status = serve(scheduler, &error);
    if (status != MUSTER_OK)
        daemon_complain(&scheduler->daemon, command, &error);
    service_free(scheduler->service);
    if (scheduler->store != NULL)
        scheduler->store->free(scheduler->store);
    daemon_fini(&scheduler->daemon);
    return status == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_scheduler(int argc, char **argv)
{
    static const enum setting accepted[] = {SETTING_TLS_DIR, SETTING_TLS_CA, SETTING_INSECURE};
    struct daemon_flags given = {0};
    struct scheduler_daemon scheduler = {0};
    const struct flag flags[] = {
        {"listen", "HOST:PORT", "default :7470, on loopback with --insecure; 0 picks a port",
         &given.listen},
        {"state", "PATH", "the SQLite file in which jobs outlive a restart", &scheduler.state_path},
        {"relay-listen", "HOST:PORT", "carry links between nodes that cannot reach each other",
         &given.relay_listen},
        {"relay-advertise", "HOST:PORT", "what nodes should dial for that, if it differs",
         &given.relay_advertise},
        DAEMON_FLAGS(given),
    };
    struct settings settings;
    struct command_line line = {
        .command = "musterd scheduler",
        .arguments = "[--listen HOST:PORT] --tls-dir DIR [--state PATH] [options]",
        .summary =
            "Registers nodes, gives ranks, resolves groups, detects failures and resizes jobs.\n"
            "It reads the TLS directory and the policy again when they change, and on SIGHUP.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .accepted = accepted,
        .accepted_count = COUNT_OF(accepted),
        .settings = &settings,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    muster_error error;
    if (daemon_configure(&scheduler.daemon, IDENTITY_SCHEDULER, SCHEDULER_PORT, &given, &settings,
                         &error) != MUSTER_OK)
        return flags_refuse(&line, &error);
    return run_to_end(&scheduler, line.command);
}
