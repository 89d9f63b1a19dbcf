/* The parts that both daemons have in common: flags, signals, credentials and the ops port. */
#pragma once

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/config/settings.h"
#include "common/net/address.h"
#include "common/trust/reloader.h"
#include "server/relay/relay.h"

/* The flags as they were typed; NULL for those that were not given. */
struct daemon_flags {
    const char *listen;
    const char *ops_listen;
    const char *relay_listen;
    const char *relay_advertise;
    const char *policy;
    const char *log_level;
    const char *log_format;
};

/* The rows of a flag table that every daemon has. */
/* clang-format off */
#define DAEMON_FLAGS(given)                                                                        \
    {"policy", "FILE", "rights for certificates that have no muster:// name", &(given).policy},    \
    {"ops-listen", "HOST:PORT", "plain HTTP for /livez, /readyz and /metrics",                     \
     &(given).ops_listen},                                                                         \
    {"log-level", "error|warning|info", "what goes to standard error (default info)",              \
     &(given).log_level},                                                                          \
    {"log-format", "text|json", "how (default text)", &(given).log_format}
/* clang-format on */

/* What the daemon needs from the service that it runs. */
struct daemon_hooks {
    void *context;
    void (*renew)(void *context, struct credentials *credentials);
    void (*write_metrics)(void *context, struct metrics_page *page);
    /* Whether the daemon has joined its job, for /joinedz. It may be NULL. */
    const atomic_bool *has_joined;
};

/* A zeroed struct may be given to daemon_fini. */
struct daemon {
    struct address listen;
    struct address ops_listen;   /* The port is negative if there is no ops port. */
    struct address relay_listen; /* The port is negative if there is no relay. */
    struct address relay_advertise;
    struct log log;
    bool uses_tls;
    struct credentials_source source;
    struct credentials *credentials; /* NULL under --insecure. */
    /* Where revocation lists are saved, or empty. Set it before daemon_start. */
    struct path saved_lists;
    struct event_base *loop;
    struct relay *relay; /* NULL without --relay-listen. */

    struct daemon_hooks hooks;
    struct event *signals[3];
    struct reloader *reloader;
    bool has_broken_files;
    struct event *reminder;
    struct ops_port *ops_port;
};

/* Checks and takes in the flags. A failure is a usage error. */
muster_status daemon_configure(struct daemon *daemon, enum identity_kind kind, int default_port,
                               const struct daemon_flags *flags, const struct settings *settings,
                               muster_error *error);

/* Reads the credentials, makes the loop, and starts the relay. */
muster_status daemon_start(struct daemon *daemon, muster_error *error);

/* Opens the listening socket for --listen. */
muster_status daemon_listen(struct daemon *daemon, int *fd, muster_error *error);

/* Announces that the daemon listens, and runs the loop until a signal or the service ends it. */
muster_status daemon_serve(struct daemon *daemon, const struct daemon_hooks *hooks,
                           muster_error *error);

/* Reports the error that ends the daemon. */
void daemon_complain(struct daemon *daemon, const char *command, const muster_error *error);

/* Call this after the service has been freed. */
void daemon_fini(struct daemon *daemon);
