#include "server/main/server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/config/launchers.h"
#include "common/protocol/federation/federation_methods.h"
#include "server/federation/rpc/fl_service.h"
#include "server/federation/rpc/metrics.h"
#include "server/main/daemon.h"
#include "server/role/state_lock.h"
#include "server/role/world_loop.h"

struct server_daemon {
    struct daemon daemon;
    struct settings settings;
    const char *plan_path;
    const char *state_path;
    const char *recover;
    int64_t recovered_term;
    const char *memory_budget;
    const char *peer_listen;
    const char *checkpoint_interval;
    const char *parameter_memory;
    struct parameter_server_options parameter_options;
    int64_t memory_budget_bytes;
    muster_node_options node;

    struct state_lock state_lock;
    struct proposal_queue *queue;
    struct replica *replica;
    struct parameter_server *parameters;
    struct fl_service *service;
    struct world_loop *world_loop;
};

static const enum setting accepted[] = {
    SETTING_TLS_DIR,         SETTING_TLS_CA,       SETTING_INSECURE,   SETTING_SCHEDULER,
    SETTING_TLS_SERVER_NAME, SETTING_JOB,          SETTING_RUN_ID,     SETTING_NODE_ID,
    SETTING_SERVERS,         SETTING_WORKERS,      SETTING_ON_FAILURE, SETTING_TRANSPORT,
    SETTING_NODE_TIMEOUT,    SETTING_JOIN_TIMEOUT, SETTING_ADVERTISE,  SETTING_INTERFACE,
};

/* Returns a setting only if a flag gave it. The library reads the variables itself, so that it can
 * say where a bad value came from. */
static const char *flag_text(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].source == SOURCE_OPTION ? settings_text(settings, setting)
                                                             : NULL;
}

static int64_t flag_number(const struct settings *settings, enum setting setting)
{
    return flag_text(settings, setting) != NULL ? settings_number(settings, setting) : 0;
}

static muster_node_options describe_node(const struct settings *settings)
{
    return (muster_node_options){
        .size = sizeof(muster_node_options),
        .role = MUSTER_ROLE_SERVER,
        .scheduler = flag_text(settings, SETTING_SCHEDULER),
        .tls_dir = flag_text(settings, SETTING_TLS_DIR),
        .tls_ca = flag_text(settings, SETTING_TLS_CA),
        .tls_server_name = flag_text(settings, SETTING_TLS_SERVER_NAME),
        .job = flag_text(settings, SETTING_JOB),
        .run_id = flag_text(settings, SETTING_RUN_ID),
        .node_id = flag_text(settings, SETTING_NODE_ID),
        .listen = flag_text(settings, SETTING_LISTEN),
        .advertise = flag_text(settings, SETTING_ADVERTISE),
        .interface = flag_text(settings, SETTING_INTERFACE),
        .insecure = (int32_t)flag_number(settings, SETTING_INSECURE),
        .workers = (int32_t)flag_number(settings, SETTING_WORKERS),
        .servers = (int32_t)flag_number(settings, SETTING_SERVERS),
        .on_failure = (int32_t)flag_number(settings, SETTING_ON_FAILURE),
        .transport = (int32_t)flag_number(settings, SETTING_TRANSPORT),
        .node_timeout_ms = flag_number(settings, SETTING_NODE_TIMEOUT),
        .join_timeout_ms = flag_number(settings, SETTING_JOIN_TIMEOUT),
    };
}

static muster_status read_budget(struct server_daemon *server, muster_error *error)
{
    muster_status status = parse_size(server->memory_budget, &server->memory_budget_bytes, error);
    if (status == MUSTER_OK && server->memory_budget_bytes < LEAST_MEMORY_BUDGET_BYTES)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "expected at least %ldM",
                           LEAST_MEMORY_BUDGET_BYTES / MIB);
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "--memory-budget is \"%.40s\"", server->memory_budget);
}

static muster_status read_parameter_options(struct server_daemon *server, muster_error *error)
{
    struct parameter_server_options *options = &server->parameter_options;
    *options = (struct parameter_server_options){.log = &server->daemon.log,
                                                 .state = server->state_path,
                                                 .memory_bytes = sysconf(_SC_PHYS_PAGES) *
                                                                 sysconf(_SC_PAGESIZE)};
    if (parse_duration(server->checkpoint_interval, 1, &options->checkpoint_interval_ms, error) !=
        MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--checkpoint-interval is \"%.40s\"",
                          server->checkpoint_interval);
    if (server->parameter_memory != NULL &&
        parse_size(server->parameter_memory, &options->memory_bytes, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--parameter-memory is \"%.40s\"",
                          server->parameter_memory);
    return MUSTER_OK;
}

static muster_status configure(struct server_daemon *server, const struct daemon_flags *given,
                               muster_error *error)
{
    struct settings *settings = &server->settings;
    if (daemon_configure(&server->daemon, IDENTITY_SERVER, SERVER_PORT, given, settings, error) !=
            MUSTER_OK ||
        read_budget(server, error) != MUSTER_OK ||
        read_parameter_options(server, error) != MUSTER_OK ||
        settings_set(settings, SETTING_LISTEN, SOURCE_OPTION, "--peer-listen", server->peer_listen,
                     error) != MUSTER_OK ||
        settings_read_launchers(settings, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (server->recover != NULL &&
        parse_integer(server->recover, 1, INT64_MAX, &server->recovered_term, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--recover is \"%.40s\"",
                          server->recover);
    const int64_t servers = settings_number(settings, SETTING_SERVERS);
    const char *origin = settings->values[SETTING_SERVERS].origin;
    if (servers > LIMIT_SERVERS)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is %" PRId64 ": the limit is %d",
                         origin, servers, LIMIT_SERVERS);
    if (servers > 1 && !settings_has(settings, SETTING_SCHEDULER))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %" PRId64 ", but servers find each other through --scheduler",
                         origin, servers);
    server->node = describe_node(settings);
    return MUSTER_OK;
}

static const char *job_of(const struct server_daemon *server)
{
    const struct credentials *credentials = server->daemon.credentials;
    return scheduler_endpoint_job_name(&server->settings,
                                       credentials != NULL ? credentials->own.job : "");
}

static muster_status start_serving(struct server_daemon *server, muster_error *error)
{
    struct daemon *daemon = &server->daemon;
    struct fl_service_options options = {.queue = server->queue,
                                         .log = &daemon->log,
                                         .state_dir = server->state_lock.state_dir,
                                         .memory_budget_bytes = server->memory_budget_bytes};
    TEXT_COPY(options.job, job_of(server));
    const bool is_in_job = settings_has(&server->settings, SETTING_SCHEDULER);
    struct rpc_channel_options scheduler = {0};
    options.scheduler = is_in_job ? &scheduler : NULL;
    muster_status status =
        is_in_job ? scheduler_endpoint_from_settings(&server->settings, &scheduler, error)
                  : MUSTER_OK;
    int fd = -1;
    if (status == MUSTER_OK)
        status = daemon_listen(daemon, &fd, error);
    if (status == MUSTER_OK)
        status = fl_service_new(daemon->loop, fd, daemon->credentials, &options, &server->service,
                                error);
    credentials_release(scheduler.credentials);
    if (status == MUSTER_OK)
        status =
            world_loop_new(daemon->loop,
                           &(struct world_loop_options){.log = &daemon->log,
                                                        .queue = server->queue,
                                                        .replica = server->replica,
                                                        .parameters = server->parameters,
                                                        .node = is_in_job ? &server->node : NULL},
                           &server->world_loop, error);
    return status;
}

static void renew(void *server, struct credentials *credentials)
{
    fl_service_renew(((struct server_daemon *)server)->service, credentials);
}

static void write_metrics(void *server, struct metrics_page *page)
{
    fl_service_write_metrics(((struct server_daemon *)server)->service, page);
    parameter_server_write_metrics(((struct server_daemon *)server)->parameters, page);
}

static muster_status serve(struct server_daemon *server, muster_error *error)
{
    struct daemon *daemon = &server->daemon;
    if (server->state_path != NULL)
        daemon->saved_lists = path_join(server->state_path, "saved.crl");
    muster_status status = state_lock_init(&server->state_lock, server->state_path, error);
    if (status == MUSTER_OK)
        status = daemon_start(daemon, error);
    if (status == MUSTER_OK && (server->queue = proposal_queue_new()) == NULL)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        status = replica_new(
            &(struct replica_options){.queue = server->queue,
                                      .log = &daemon->log,
                                      .state_dir = server->state_lock.state_dir,
                                      .plan_path = server->plan_path,
                                      .stands_alone =
                                          !settings_has(&server->settings, SETTING_SCHEDULER),
                                      .recovered_term = (uint64_t)server->recovered_term},
            &server->replica, error);
    if (status == MUSTER_OK)
        status = parameter_server_new(&server->parameter_options, &server->parameters, error);
    if (status == MUSTER_OK)
        status = start_serving(server, error);
    if (status != MUSTER_OK)
        return status;
    if (server->state_path == NULL)
        log_write(&daemon->log, LOG_LEVEL_WARNING,
                  "no --state: a restart loses all that this server alone holds, and forgets the "
                  "privacy that it has spent");
    return daemon_serve(
        daemon,
        &(struct daemon_hooks){.context = server,
                               .renew = renew,
                               .write_metrics = write_metrics,
                               .has_joined = world_loop_has_joined(server->world_loop)},
        error);
}

static int run_to_end(struct server_daemon *server, const char *command)
{
    muster_error error;
    muster_status status = serve(server, &error);
    if (status == MUSTER_OK)
        status = world_loop_end(server->world_loop, &error);
    else
        world_loop_end(server->world_loop, NULL);
    if (status != MUSTER_OK)
        daemon_complain(&server->daemon, command, &error);
    fl_service_free(server->service);
    parameter_server_free(server->parameters);
    replica_free(server->replica);
    proposal_queue_free(server->queue);
    state_lock_fini(&server->state_lock);
    daemon_fini(&server->daemon);
    return status == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_server(int argc, char **argv)
{
    struct daemon_flags given = {0};
    struct server_daemon server = {.memory_budget = "512M", .checkpoint_interval = "1m"};
    const struct flag flags[] = {
        {"listen", "HOST:PORT", "default :7471, on loopback with --insecure; 0 picks a port",
         &given.listen},
        {"plan", "FILE", "the first federated instance, unless there is one", &server.plan_path},
        {"state", "DIR", "where models and checkpoints outlive a restart", &server.state_path},
        {"recover", "TERM", "go on without servers that may have a later state; the log gives TERM",
         &server.recover},
        {"memory-budget", "SIZE", "however many clients come (default 512M)",
         &server.memory_budget},
        {"checkpoint-interval", "DURATION", "between checkpoints of the parameters (default 1m)",
         &server.checkpoint_interval},
        {"parameter-memory", "SIZE", "for parameters and pushes (default: all the host has)",
         &server.parameter_memory},
        {"peer-listen", "HOST:PORT", "where the job's nodes connect (MUSTER_LISTEN)",
         &server.peer_listen},
        DAEMON_FLAGS(given),
    };
    struct command_line line = {
        .command = "musterd server",
        .arguments = "[--listen HOST:PORT] --tls-dir DIR [--plan FILE] [--state DIR] [options]",
        .summary =
            "Serves federated learning to clients that dial in, and parameters to a job's "
            "workers.\nWith --scheduler it joins a job as a server; without, it stands alone.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .accepted = accepted,
        .accepted_count = COUNT_OF(accepted),
        .settings = &server.settings,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    muster_error error;
    if (configure(&server, &given, &error) != MUSTER_OK)
        return flags_refuse(&line, &error);
    return run_to_end(&server, line.command);
}
