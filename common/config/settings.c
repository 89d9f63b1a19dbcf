#include "common/config/settings.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/net/interface.h"

#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

/* clang-format off */
const struct setting_row setting_rows[SETTING_COUNT] = {
    [SETTING_SCHEDULER] = {"MUSTER_SCHEDULER", "scheduler", TYPE_ADDRESS, NULL,
        "the scheduler's HOST:PORT", .least = ADDRESS_DIAL},
    [SETTING_TLS_DIR] = {"MUSTER_TLS_DIR", "tls-dir", TYPE_PATH, NULL,
        "the directory with tls.crt, tls.key and ca.crt"},
    [SETTING_TLS_CA] = {"MUSTER_TLS_CA", "tls-ca", TYPE_PATH, NULL,
        "the CA's file, if that directory has no ca.crt"},
    [SETTING_TLS_SERVER_NAME] = {"MUSTER_TLS_SERVER_NAME", "tls-server-name", TYPE_HOST, NULL,
        "the name to expect in the scheduler's certificate"},
    [SETTING_INSECURE] = {"MUSTER_INSECURE", "insecure", TYPE_BOOLEAN, NULL,
        "use no TLS and no certificates on the control plane"},
    [SETTING_JOB] = {"MUSTER_JOB", "job", TYPE_NAME, NULL,
        "the job's name"},
    [SETTING_RUN_ID] = {"MUSTER_RUN_ID", "run-id", TYPE_NAME, NULL,
        "which attempt at the job this is"},
    [SETTING_ROLE] = {"MUSTER_ROLE", "role", TYPE_CHOICE, "worker",
        "the node's role", CHOICES("worker", "server")},
    [SETTING_NODE_ID] = {"MUSTER_NODE_ID", "node-id", TYPE_NAME, NULL,
        "the node's name in its job"},
    [SETTING_RANK] = {"MUSTER_RANK", "rank", TYPE_INTEGER, NULL,
        "the rank to ask for", .least = 0, .most = LIMIT_ROLE_NODES - 1},
    [SETTING_WORKERS] = {"MUSTER_WORKERS", "workers", TYPE_INTEGER, NULL,
        "the number of workers in the whole job", .least = 1, .most = LIMIT_ROLE_NODES},
    [SETTING_SERVERS] = {"MUSTER_SERVERS", "servers", TYPE_INTEGER, "0",
        "the number of servers in the whole job", .least = 0, .most = LIMIT_ROLE_NODES},
    [SETTING_ON_FAILURE] = {"MUSTER_ON_FAILURE", "on-failure", TYPE_CHOICE, "abort",
        "what a lost node does to the job", CHOICES("abort", "wait", "shrink")},
    [SETTING_MIN_WORKERS] = {"MUSTER_MIN_WORKERS", "min-workers", TYPE_INTEGER, "1",
        "the fewest workers that shrink goes on with", .least = 1, .most = LIMIT_ROLE_NODES},
    [SETTING_SETTLE_TIME] = {"MUSTER_SETTLE_TIME", "settle-time", TYPE_DURATION, "30s",
        "pause in arrivals before shrink starts with fewer", .least = 0},
    [SETTING_ORDER] = {"MUSTER_ORDER", "order", TYPE_CHOICE, "locality",
        "how ranks are given", CHOICES("locality", "id")},
    [SETTING_TRANSPORT] = {"MUSTER_TRANSPORT", "transport", TYPE_CHOICE, "auto",
        "how ranks exchange data", CHOICES("auto", "tls", "plaintext")},
    [SETTING_NODE_TIMEOUT] = {"MUSTER_NODE_TIMEOUT", "node-timeout", TYPE_DURATION, "10s",
        "silence before a node is lost", .least = LIMIT_NODE_TIMEOUT_MIN_MS},
    [SETTING_JOIN_TIMEOUT] = {"MUSTER_JOIN_TIMEOUT", "join-timeout", TYPE_DURATION, "15m",
        "time to form, and to wait for a replacement", .least = 1},
    [SETTING_OP_TIMEOUT] = {"MUSTER_OP_TIMEOUT", "op-timeout", TYPE_DURATION, "30m",
        "time for a collective without progress", .least = 1},
    [SETTING_SCHEDULER_TIMEOUT] = {"MUSTER_SCHEDULER_TIMEOUT", "scheduler-timeout", TYPE_DURATION,
        "5m", "time for an unreachable scheduler", .least = 1},
    [SETTING_FINISH_TIMEOUT] = {"MUSTER_FINISH_TIMEOUT", "finish-timeout", TYPE_DURATION, "30s",
        "time to wait for the others to finish", .least = 0},
    [SETTING_LISTEN] = {"MUSTER_LISTEN", "listen", TYPE_ADDRESS, NULL,
        "where peers connect; the port may be FIRST-LAST", .least = ADDRESS_LISTEN},
    [SETTING_ADVERTISE] = {"MUSTER_ADVERTISE", "advertise", TYPE_ADDRESS, NULL,
        "what peers should dial, if not that", .least = ADDRESS_ADVERTISE},
    [SETTING_INTERFACE] = {"MUSTER_INTERFACE", "interface", TYPE_INTERFACES, NULL,
        "which address peers get: eth1, or 10.0.0.0/8"},
    [SETTING_DIAL_ONLY] = {"MUSTER_DIAL_ONLY", "dial-only", TYPE_BOOLEAN, NULL,
        "accept no connection from another host"},
    [SETTING_LOCALITY] = {"MUSTER_LOCALITY", "locality", TYPE_NAME, NULL,
        "which host this is"},
    [SETTING_STRIPES] = {"MUSTER_STRIPES", "stripes", TYPE_INTEGER, "4",
        "the most connections for long messages to one peer", .least = 1, .most = LIMIT_STRIPES},
    [SETTING_LINK_THREADS] = {"MUSTER_LINK_THREADS", "link-threads", TYPE_INTEGER, NULL,
        "threads that help with those; default: free cores", .least = 0, .most = LIMIT_LINK_THREADS},
    [SETTING_CUDA_IMPLEMENTATION] = {"MUSTER_CUDA_IMPLEMENTATION", "cuda-implementation",
        TYPE_CHOICE, "staged", "for GPU memory; nccl is not encrypted", CHOICES("staged", "nccl")},
    [SETTING_NCCL_PATH] = {"MUSTER_NCCL_PATH", "nccl-path", TYPE_PATH, "libnccl.so.2",
        "NCCL's library"},
};
/* clang-format on */

static muster_status parse_host(const char *text, muster_error *error)
{
    struct address address;
    if (address_parse(text, ADDRESS_DIAL, &address, NULL) != MUSTER_OK ||
        strcmp(address.host, text) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected a host name or IP address, without a port");
    return MUSTER_OK;
}

static muster_status parse_value(const struct setting_row *row, const char *text, int64_t *number,
                                 muster_error *error)
{
    struct address address;
    bool is_true = false;
    int index = 0;
    muster_status status = MUSTER_OK;
    switch (row->type) {
    case TYPE_NAME:
        return text_check_name("the name", text, LIMIT_NAME_BYTES, error);
    case TYPE_PATH:
        break;
    case TYPE_HOST:
        return parse_host(text, error);
    case TYPE_ADDRESS:
        return address_parse(text, (enum address_use)row->least, &address, error);
    case TYPE_INTERFACES:
        return interface_check_list(text, error);
    case TYPE_INTEGER:
        return parse_integer(text, row->least, row->most, number, error);
    case TYPE_DURATION:
        return parse_duration(text, row->least, number, error);
    case TYPE_BOOLEAN:
        status = parse_boolean(text, &is_true, error);
        *number = is_true;
        break;
    case TYPE_CHOICE:
        status = parse_choice(text, row->choices, &index, error);
        *number = index + 1;
        break;
    }
    return status;
}

int64_t setting_default(enum setting setting)
{
    const struct setting_row *row = &setting_rows[setting];
    int64_t number = 0;
    if (row->fallback != NULL)
        parse_value(row, row->fallback, &number, NULL);
    return number;
}

const char *setting_choice_name(enum setting setting, int64_t number)
{
    const char *const *choices = setting_rows[setting].choices;
    for (int64_t i = 0; choices[i] != NULL; i++) {
        if (i + 1 == number)
            return choices[i];
    }
    return "?";
}

void settings_reset(struct settings *settings, enum setting setting)
{
    const struct setting_row *row = &setting_rows[setting];
    struct setting_value *value = &settings->values[setting];
    *value = (struct setting_value){.number = setting_default(setting)};
    TEXT_COPY(value->origin, row->variable);
    TEXT_COPY(value->text, row->fallback != NULL ? row->fallback : "");
}

void settings_init(struct settings *settings)
{
    for (enum setting i = 0; i < SETTING_COUNT; i++)
        settings_reset(settings, i);
    settings->step_id[0] = '\0';
}

muster_status settings_set(struct settings *settings, enum setting setting,
                           enum setting_source source, const char *origin, const char *text,
                           muster_error *error)
{
    if (text == NULL || (source != SOURCE_OPTION && settings->values[setting].source >= source))
        return MUSTER_OK;

    struct setting_value value = {.source = source};
    if (!text_trim(value.text, sizeof value.text, text))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is longer than the limit of %d bytes",
                         origin, LIMIT_PATH_BYTES);
    if (value.text[0] == '\0')
        return MUSTER_OK;
    if (parse_value(&setting_rows[setting], value.text, &value.number, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.160s\"", origin, value.text);
    TEXT_COPY(value.origin, origin);
    settings->values[setting] = value;
    return MUSTER_OK;
}

muster_status settings_read_variables(struct settings *settings, muster_error *error)
{
    muster_status status = MUSTER_OK;
    for (enum setting i = 0; status == MUSTER_OK && i < SETTING_COUNT; i++) {
        const char *variable = setting_rows[i].variable;
        status = settings_set(settings, i, SOURCE_VARIABLE, variable, getenv(variable), error);
    }
    return status;
}

muster_status settings_choose_tls(const struct settings *settings, bool *uses_tls,
                                  muster_error *error)
{
    const struct setting_value *directory = &settings->values[SETTING_TLS_DIR];
    const struct setting_value *insecure = &settings->values[SETTING_INSECURE];
    const enum setting_source insecure_source =
        insecure->number ? insecure->source : SOURCE_DEFAULT;
    *uses_tls = directory->source > insecure_source;
    if (directory->source != insecure_source)
        return MUSTER_OK;
    if (insecure_source == SOURCE_DEFAULT)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "certificates are needed: set MUSTER_TLS_DIR (--tls-dir) to a directory from "
            "`muster certs`, or do without TLS with MUSTER_INSECURE=1 (--insecure)");
    return error_set(error, MUSTER_INVALID_ARGUMENT, "%s and %s contradict each other; keep one",
                     directory->origin, insecure->origin);
}
