/* musterd: the daemons. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/net/socket.h"
#include "proto/methods.h"
#include "server/service/service.h"
#include "server/store/sqlite_store.h"

struct daemon {
    struct address listen;
    struct log log;
    SSL_CTX *tls;
    struct event_base *loop;
    struct event *signals[2];
    const char *state_path;
    struct store *store;
    struct service *service;
};

static void on_stop_signal(int signal UNUSED, short events UNUSED, void *context)
{
    struct daemon *daemon = context;
    log_write(&daemon->log, LOG_LEVEL_INFO, "stopping");
    event_base_loopbreak(daemon->loop);
}

static bool catch_signals(struct daemon *daemon)
{
    static const int stop_signals[] = {SIGTERM, SIGINT};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        daemon->signals[i] = evsignal_new(daemon->loop, stop_signals[i], on_stop_signal, daemon);
        if (daemon->signals[i] == NULL || event_add(daemon->signals[i], NULL) != 0)
            return false;
    }
    return true;
}

/* Each node holds a connection, and the usual soft limit is only 1024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static muster_status restore(struct daemon *daemon, muster_error *error)
{
    const char *path = daemon->state_path;
    muster_status status =
        path != NULL ? sqlite_store_new(path, &daemon->log, &daemon->store, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = service_new(daemon->loop,
                             &(struct service_options){daemon->tls, &daemon->log, daemon->store},
                             &daemon->service, error);
    return status == MUSTER_OK || path == NULL ? status
                                               : error_wrap(error, status, "open state %s", path);
}

static muster_status serve(struct daemon *daemon, muster_error *error)
{
    raise_descriptor_limit();
    daemon->loop = loop_new();
    if (daemon->loop == NULL || !catch_signals(daemon))
        return error_no_memory(error);
    int fd = -1;
    muster_status status = restore(daemon, error);
    if (status == MUSTER_OK)
        status = socket_listen(&daemon->listen, &fd, error);
    if (status == MUSTER_OK)
        status = service_listen(daemon->service, fd, error);
    if (status != MUSTER_OK)
        return status;

    struct address bound = socket_local_address(fd);
    if (daemon->listen.host[0] != '\0')
        TEXT_COPY(bound.host, daemon->listen.host);
    if (daemon->store == NULL)
        log_write(
            &daemon->log, LOG_LEVEL_WARNING,
            "no --state: a restart loses every job, with its ranks and keys; collectives that "
            "are running go on, but no job can recover, scale or finish");
    if (daemon->tls == NULL)
        log_write(&daemon->log, LOG_LEVEL_WARNING,
                  "--insecure: anyone who can reach this port can read, join and abort any job");
    printf("listening on %s\n", address_format(&bound).text);
    fflush(stdout);

    event_base_dispatch(daemon->loop);
    return service_check(daemon->service, error);
}

static muster_status load_certificates(struct daemon *daemon, const struct settings *settings,
                                       muster_error *error)
{
    const char *directory = settings_text(settings, SETTING_TLS_DIR);
    const muster_status status = tls_context_load(
        directory, settings_text(settings, SETTING_TLS_CA), TLS_SERVER, &daemon->tls, error);
    if (status != MUSTER_OK)
        return status;
    const struct identity own = identity_of_certificate(SSL_CTX_get0_certificate(daemon->tls));
    if (own.kind != IDENTITY_SCHEDULER && own.kind != IDENTITY_STRANGER)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "the certificate in %s is that of %s; nodes accept only one of kind scheduler",
            directory, identity_format(&own).text);
    return MUSTER_OK;
}

static muster_status read_flags(struct daemon *daemon, const char *listen, const char *level,
                                bool uses_tls, muster_error *error)
{
    daemon->listen = (struct address){.port = -1};
    if (listen != NULL &&
        address_parse(listen, ADDRESS_LISTEN, &daemon->listen, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--listen is \"%.160s\"", listen);
    if (daemon->listen.port < 0)
        daemon->listen.port = daemon->listen.last_port = SCHEDULER_PORT;
    if (daemon->listen.host[0] == '\0' && !uses_tls)
        TEXT_COPY(daemon->listen.host, "127.0.0.1");

    int index;
    if (parse_choice(level, log_level_names, &index, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--log-level is \"%.40s\"", level);
    daemon->log.level = (enum log_level)index;
    return MUSTER_OK;
}

static void daemon_fini(struct daemon *daemon)
{
    service_free(daemon->service);
    if (daemon->store != NULL)
        daemon->store->free(daemon->store);
    for (size_t i = 0; i < COUNT_OF(daemon->signals); i++)
        loop_event_free(daemon->signals[i]);
    loop_free(daemon->loop);
    SSL_CTX_free(daemon->tls);
}

static int run_scheduler(int argc, char **argv)
{
    static const enum setting accepted[] = {SETTING_TLS_DIR, SETTING_TLS_CA, SETTING_INSECURE};
    const char *listen = NULL;
    const char *level = "info";
    struct daemon daemon = {0};
    const struct flag flags[] = {
        {"listen", "HOST:PORT", "default :7470, on loopback with --insecure; 0 picks a port",
         &listen},
        {"state", "PATH", "the SQLite file in which jobs outlive a restart", &daemon.state_path},
        {"log-level", "error|warning|info", "what goes to standard error (default info)", &level},
    };
    struct settings settings;
    struct command_line line = {
        .command = "musterd scheduler",
        .arguments = "[--listen HOST:PORT] --tls-dir DIR [--state PATH]",
        .summary =
            "Registers nodes, gives ranks, resolves groups, detects failures and resizes jobs.",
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
    bool uses_tls;
    if (settings_choose_tls(&settings, &uses_tls, &error) != MUSTER_OK ||
        read_flags(&daemon, listen, level, uses_tls, &error) != MUSTER_OK)
        return flags_refuse(&line, &error);

    muster_status status = uses_tls ? load_certificates(&daemon, &settings, &error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = serve(&daemon, &error);
    if (status != MUSTER_OK)
        fprintf(stderr, "%s: %s\n", line.command, error.message);
    daemon_fini(&daemon);
    return status == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"scheduler", "serve the control plane", run_scheduler}};
    return flags_dispatch("musterd", subcommands, COUNT_OF(subcommands), argc, argv);
}
