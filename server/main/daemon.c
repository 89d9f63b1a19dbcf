#include "server/main/daemon.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/net/socket.h"
#include "common/trust/saved_lists.h"
#include "server/main/notify.h"
#include "server/ops/ops_port.h"

static muster_status read_address(const char *flag, const char *text, bool uses_tls,
                                  struct address *out, muster_error *error)
{
    *out = (struct address){.port = -1};
    if (text != NULL && address_parse(text, ADDRESS_LISTEN, out, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.160s\"", flag, text);
    if (out->host[0] == '\0' && !uses_tls)
        TEXT_COPY(out->host, "127.0.0.1");
    return MUSTER_OK;
}

static muster_status read_log_flags(const struct daemon_flags *flags, struct log *log,
                                    muster_error *error)
{
    static const char *const formats[] = {"text", "json", NULL};
    int level = LOG_LEVEL_INFO;
    int format = 0;
    if (flags->log_level != NULL &&
        parse_choice(flags->log_level, log_level_names, &level, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--log-level is \"%.40s\"",
                          flags->log_level);
    if (flags->log_format != NULL &&
        parse_choice(flags->log_format, formats, &format, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--log-format is \"%.40s\"",
                          flags->log_format);
    *log = (struct log){.level = (enum log_level)level, .is_json = format == 1};
    return MUSTER_OK;
}

static muster_status read_relay_flags(struct daemon *daemon, const struct daemon_flags *flags,
                                      muster_error *error)
{
    struct address *listen = &daemon->relay_listen;
    struct address *advertised = &daemon->relay_advertise;
    if (read_address("--relay-listen", flags->relay_listen, daemon->uses_tls, listen, error) !=
        MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (flags->relay_listen != NULL && listen->port < 0)
        listen->port = listen->last_port = RELAY_PORT;
    *advertised = (struct address){.port = -1};
    if (flags->relay_advertise == NULL)
        return MUSTER_OK;
    if (flags->relay_listen == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--relay-advertise needs --relay-listen");
    muster_status status =
        address_parse(flags->relay_advertise, ADDRESS_ADVERTISE, advertised, error);
    if (status == MUSTER_OK && advertised->last_port > advertised->port)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "expected one port");
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "--relay-advertise is \"%.160s\"",
                                            flags->relay_advertise);
}

muster_status daemon_configure(struct daemon *daemon, enum identity_kind kind, int default_port,
                               const struct daemon_flags *flags, const struct settings *settings,
                               muster_error *error)
{
    if (settings_choose_tls(settings, &daemon->uses_tls, error) != MUSTER_OK ||
        read_address("--listen", flags->listen, daemon->uses_tls, &daemon->listen, error) !=
            MUSTER_OK ||
        read_address("--ops-listen", flags->ops_listen, daemon->uses_tls, &daemon->ops_listen,
                     error) != MUSTER_OK ||
        read_relay_flags(daemon, flags, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (daemon->listen.port < 0)
        daemon->listen.port = daemon->listen.last_port = default_port;
    if (flags->ops_listen != NULL && daemon->ops_listen.port < 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--ops-listen is \"%.160s\": it needs a port", flags->ops_listen);

    struct credentials_source *source = &daemon->source;
    *source = (struct credentials_source){.side = TLS_SERVER, .daemon = kind};
    TEXT_COPY(source->directory, settings_text(settings, SETTING_TLS_DIR));
    TEXT_COPY(source->fallback_ca, settings_text(settings, SETTING_TLS_CA));
    if (flags->policy != NULL && !daemon->uses_tls)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--policy needs --tls-dir: under --insecure nobody is checked");
    if (flags->policy != NULL &&
        (flags->policy[0] == '\0' || !TEXT_COPY(source->policy, flags->policy)))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--policy needs a path of 1 to %d bytes",
                         LIMIT_PATH_BYTES);
    return read_log_flags(flags, &daemon->log, error);
}

static void on_signal(int number, short events UNUSED, void *context)
{
    struct daemon *daemon = context;
    if (number != SIGHUP) {
        log_write(&daemon->log, LOG_LEVEL_INFO, "stopping");
        event_base_loopbreak(daemon->loop);
    } else if (daemon->reloader != NULL) {
        reloader_reload_now(daemon->reloader);
    }
}

static bool catch_signals(struct daemon *daemon)
{
    static const int numbers[COUNT_OF(daemon->signals)] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        daemon->signals[i] = evsignal_new(daemon->loop, numbers[i], on_signal, daemon);
        if (daemon->signals[i] == NULL || event_add(daemon->signals[i], NULL) != 0)
            return false;
    }
    return true;
}

/* Raises the limit on descriptors, because each node holds a connection and the usual soft limit is
 * only 1024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Listens on the address, and updates it with the port that was taken. */
static muster_status listen_on(struct address *address, int *fd, muster_error *error)
{
    const muster_status status = socket_listen(address, fd, error);
    if (status != MUSTER_OK)
        return status;
    struct address bound = socket_local_address(*fd);
    if (address->host[0] != '\0')
        TEXT_COPY(bound.host, address->host);
    *address = bound;
    return MUSTER_OK;
}

/* Starts the relay. Nodes dial it at the daemon's host, unless it listens on another host or
 * --relay-advertise names one. */
static muster_status open_relay(struct daemon *daemon, muster_error *error)
{
    const struct address *listen = &daemon->relay_listen;
    struct address advertised = daemon->relay_advertise;
    if (advertised.host[0] == '\0' && !address_is_wildcard(listen->host) &&
        strcmp(listen->host, daemon->listen.host) != 0)
        TEXT_COPY(advertised.host, listen->host);
    int fd;
    const muster_status status = listen_on(&daemon->relay_listen, &fd, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "--relay-listen");
    if (advertised.port < 0)
        advertised.port = advertised.last_port = listen->port;
    return relay_new(fd, &advertised, &daemon->log, &daemon->relay, error);
}

muster_status daemon_start(struct daemon *daemon, muster_error *error)
{
    raise_descriptor_limit();
    daemon->loop = loop_new();
    if (daemon->loop == NULL || !catch_signals(daemon))
        return error_no_memory(error);
    muster_status status = daemon->uses_tls
                               ? credentials_load(&daemon->source, &daemon->credentials, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK && daemon->uses_tls)
        status = saved_lists_read(daemon->saved_lists.text, daemon->credentials, error);
    return status == MUSTER_OK && daemon->relay_listen.port >= 0 ? open_relay(daemon, error)
                                                                 : status;
}

muster_status daemon_listen(struct daemon *daemon, int *fd, muster_error *error)
{
    return listen_on(&daemon->listen, fd, error);
}

static void on_reminder(int fd UNUSED, short events UNUSED, void *context)
{
    struct daemon *daemon = context;
    const struct credentials *credentials = daemon->credentials;
    muster_error warning;
    int64_t wait_s = LIMIT_REMINDERS_MS / 1000;
    if (credentials_check_life(credentials, &warning) != MUSTER_OK)
        log_write(&daemon->log, LOG_LEVEL_WARNING, "%s", warning.message);
    else
        wait_s = MIN(wait_s, MIN(credentials->own_validity.warning_s,
                                 credentials->authority_validity.warning_s) -
                                 time(NULL));
    loop_after(daemon->reminder, wait_s * 1000);
}

static void tell_of_credentials(struct daemon *daemon, const char *verb)
{
    const struct credentials *credentials = daemon->credentials;
    log_write(&daemon->log, LOG_LEVEL_INFO,
              "%s %s: the certificate %s; authorities: %d, revoked certificates: %zu, policy "
              "rules: %zu",
              verb, daemon->source.directory, validity_describe(&credentials->own_validity).text,
              sk_X509_num(credentials->authorities), credentials->revocations.count,
              policy_rule_count(credentials->policy));
    if (credentials->revocations.kept_count > 0)
        log_write(&daemon->log, LOG_LEVEL_WARNING,
                  "ca.crl is gone or older than before; what the earlier lists revoked stays "
                  "revoked");
    on_reminder(-1, 0, daemon);
}

/* Saves the revocation lists. A failure stops nothing, since a full disk must not keep a revocation
 * from taking effect. */
static void save_lists(struct daemon *daemon)
{
    muster_error error;
    if (saved_lists_write(daemon->saved_lists.text, daemon->credentials, &error) != MUSTER_OK)
        log_write(&daemon->log, LOG_LEVEL_ERROR, "%s", error.message);
}

static void on_reloaded(void *context, struct credentials *fresh, const muster_error *error)
{
    struct daemon *daemon = context;
    daemon->has_broken_files = fresh == NULL;
    if (fresh == NULL) {
        log_write(&daemon->log, LOG_LEVEL_ERROR,
                  "not reloaded, so the old certificates and policy stay in use: %s",
                  error->message);
        return;
    }
    credentials_release(daemon->credentials);
    daemon->credentials = credentials_hold(fresh);
    save_lists(daemon);
    daemon->hooks.renew(daemon->hooks.context, fresh);
    tell_of_credentials(daemon, "reloaded");
}

static muster_status watch_credentials(struct daemon *daemon, muster_error *error)
{
    if (daemon->credentials == NULL) {
        log_write(&daemon->log, LOG_LEVEL_WARNING,
                  "--insecure: anyone who can reach this port can %s",
                  daemon->source.daemon == IDENTITY_SERVER ? "read, train and replace the model"
                                                           : "read, join and abort any job");
        return MUSTER_OK;
    }
    daemon->reminder = evtimer_new(daemon->loop, on_reminder, daemon);
    if (daemon->reminder == NULL)
        return error_no_memory(error);
    save_lists(daemon);
    tell_of_credentials(daemon, "read");
    return reloader_new(daemon->loop, daemon->credentials, on_reloaded, daemon, &daemon->reloader,
                        error);
}

static bool write_metrics(void *context, struct buffer *to)
{
    const struct daemon *daemon = context;
    const struct credentials *credentials = daemon->credentials;
    struct metrics_page page = {to, .is_whole = true};
    metrics_add_process(&page);
    if (credentials != NULL) {
        metrics_begin(
            &page, "muster_certificate_expiry_timestamp_seconds",
            "When the daemon's own certificate expires, and its longest-lived authority.");
        metrics_add(&page, "certificate", "own", (double)credentials->own_validity.end_s);
        metrics_add(&page, "certificate", "authority",
                    (double)credentials->authority_validity.end_s);
        metrics_add_single(&page, "muster_revoked_certificates", "Entries of the revocation lists.",
                           (double)credentials->revocations.count);
        metrics_add_single(&page, "muster_reload_failed",
                           "1 while the TLS directory or the policy is broken, and so not in use.",
                           daemon->has_broken_files);
    }
    daemon->hooks.write_metrics(daemon->hooks.context, &page);
    return page.is_whole;
}

static muster_status open_ops_port(struct daemon *daemon, muster_error *error)
{
    int fd;
    const muster_status status = listen_on(&daemon->ops_listen, &fd, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "--ops-listen");
    daemon->ops_port = ops_port_new(daemon->loop, fd, &daemon->log, write_metrics, daemon);
    if (daemon->ops_port == NULL)
        return error_no_memory(error);
    ops_port_watch_joining(daemon->ops_port, daemon->hooks.has_joined);
    return MUSTER_OK;
}

static void tell_manager(struct daemon *daemon, const char *state)
{
    muster_error error;
    if (notify_manager(state, &error) != MUSTER_OK)
        log_write(&daemon->log, LOG_LEVEL_WARNING, "%s", error.message);
}

muster_status daemon_serve(struct daemon *daemon, const struct daemon_hooks *hooks,
                           muster_error *error)
{
    daemon->hooks = *hooks;
    muster_status status = daemon->ops_listen.port >= 0 ? open_ops_port(daemon, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = watch_credentials(daemon, error);
    if (status != MUSTER_OK)
        return status;
    printf("listening on %s\n", address_format(&daemon->listen).text);
    if (daemon->ops_port != NULL)
        printf("ops port on %s\n", address_format(&daemon->ops_listen).text);
    if (daemon->relay != NULL)
        printf("relay on %s\n", address_format(&daemon->relay_listen).text);
    fflush(stdout);
    tell_manager(daemon, "READY=1");
    event_base_dispatch(daemon->loop);
    tell_manager(daemon, "STOPPING=1");
    return MUSTER_OK;
}

void daemon_complain(struct daemon *daemon, const char *command, const muster_error *error)
{
    if (daemon->log.is_json)
        log_write(&daemon->log, LOG_LEVEL_ERROR, "%s", error->message);
    else
        fprintf(stderr, "%s: %s\n", command, error->message);
}

void daemon_fini(struct daemon *daemon)
{
    ops_port_free(daemon->ops_port);
    relay_free(daemon->relay);
    reloader_free(daemon->reloader);
    loop_event_free(daemon->reminder);
    for (size_t i = 0; i < COUNT_OF(daemon->signals); i++)
        loop_event_free(daemon->signals[i]);
    loop_free(daemon->loop);
    credentials_release(daemon->credentials);
}
