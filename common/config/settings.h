/* A node's settings. One table gives each one's name, type, default and help, and every source of
 * a value goes through the same parser. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/limits.h"

enum setting {
    SETTING_SCHEDULER,
    SETTING_TLS_DIR,
    SETTING_TLS_CA,
    SETTING_TLS_SERVER_NAME,
    SETTING_INSECURE,
    SETTING_JOB,
    SETTING_RUN_ID,
    SETTING_ROLE,
    SETTING_NODE_ID,
    SETTING_RANK,
    SETTING_WORKERS,
    SETTING_SERVERS,
    SETTING_ON_FAILURE,
    SETTING_MIN_WORKERS,
    SETTING_SETTLE_TIME,
    SETTING_ORDER,
    SETTING_TRANSPORT,
    SETTING_NODE_TIMEOUT,
    SETTING_JOIN_TIMEOUT,
    SETTING_OP_TIMEOUT,
    SETTING_SCHEDULER_TIMEOUT,
    SETTING_FINISH_TIMEOUT,
    SETTING_LISTEN,
    SETTING_ADVERTISE,
    SETTING_INTERFACE,
    SETTING_DIAL_ONLY,
    SETTING_LOCALITY,
    SETTING_STRIPES,
    SETTING_LINK_THREADS,
    SETTING_CUDA_IMPLEMENTATION,
    SETTING_NCCL_PATH,
    SETTING_COUNT,
};

enum setting_type {
    TYPE_NAME,
    TYPE_PATH,
    TYPE_HOST,
    TYPE_ADDRESS, /* The row's `least` holds the address_use. */
    TYPE_INTERFACES,
    TYPE_BOOLEAN,
    TYPE_INTEGER,
    TYPE_DURATION,
    TYPE_CHOICE, /* Numbered from 1, like the enums of the C API and the protocol. */
};

struct setting_row {
    const char *variable; /* "MUSTER_NODE_TIMEOUT" */
    const char *flag;     /* "node-timeout" */
    enum setting_type type;
    const char *fallback; /* The default, as text; or NULL. */
    const char *help;
    int64_t least;
    int64_t most;
    const char *const *choices;
};

extern const struct setting_row setting_rows[SETTING_COUNT];

/* Where a value came from. A later source overrides an earlier one. */
enum setting_source {
    SOURCE_DEFAULT,
    SOURCE_LAUNCHER,
    SOURCE_VARIABLE,
    SOURCE_OPTION
};

struct setting_value {
    enum setting_source source;
    char origin[40]; /* Where it came from, for messages: "MS_WORKER_NUM", "--workers". */
    char text[LIMIT_PATH_BYTES + 1];
    int64_t number; /* Durations are in milliseconds. */
};

struct settings {
    struct setting_value values[SETTING_COUNT];
    char step_id[LIMIT_NAME_BYTES + 1]; /* As in RegisterRequest; or empty. */
};

void settings_init(struct settings *settings);

/* Restores one setting's default. */
void settings_reset(struct settings *settings, enum setting setting);

/* Trims and parses `text`, and stores the value. Does nothing if the trimmed text is empty, or if
 * the setting has a value from this source or a stronger one; but an option always replaces the
 * value. */
muster_status settings_set(struct settings *settings, enum setting setting,
                           enum setting_source source, const char *origin, const char *text,
                           muster_error *error);

/* Reads the MUSTER_* variables. Call it after setting options, so that a variable that they
 * override is not even parsed. */
muster_status settings_read_variables(struct settings *settings, muster_error *error);

/* Decides whether to use TLS. It is an error to ask for neither TLS nor its absence, or for both
 * from one source. */
muster_status settings_choose_tls(const struct settings *settings, bool *uses_tls,
                                  muster_error *error);

static inline bool settings_has(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].source != SOURCE_DEFAULT;
}

/* Returns "" if the setting has no value and no default. */
static inline const char *settings_text(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].text;
}

static inline int64_t settings_number(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].number;
}

/* Returns 0 unless the setting was set. Use it for settings that a node inherits from its job. */
static inline int64_t settings_stated(const struct settings *settings, enum setting setting)
{
    return settings_has(settings, setting) ? settings_number(settings, setting) : 0;
}

/* The prefix of the ids of `muster doctor`'s runs. A node joins such a run only by naming it. */
#define DOCTOR_RUN_PREFIX "muster-doctor-"

static inline bool run_id_is_doctors(const char *run_id)
{
    return strncmp(run_id, DOCTOR_RUN_PREFIX, sizeof DOCTOR_RUN_PREFIX - 1) == 0;
}

/* Returns the word for a TYPE_CHOICE setting's number, or "?" for a number that has none. */
const char *setting_choice_name(enum setting setting, int64_t number);

/* The default as a number, for the scheduler, which applies it to nodes that state nothing. */
int64_t setting_default(enum setting setting);
