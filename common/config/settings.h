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
    SETTING_CUDA_IMPLEMENTATION,
    SETTING_NCCL_PATH,
    SETTING_COUNT,
};

enum setting_type {
    TYPE_NAME,
    TYPE_PATH,
    TYPE_HOST,
    TYPE_ADDRESS, /* `least` holds its address_use. */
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

/* Later ones win. */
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

/* Gives one setting its default again. */
void settings_reset(struct settings *settings, enum setting setting);

/* Trims and parses `text`. Does nothing if that leaves it empty, or if a value from this source or
 * a stronger variable is there already; an option always replaces. */
muster_status settings_set(struct settings *settings, enum setting setting,
                           enum setting_source source, const char *origin, const char *text,
                           muster_error *error);

/* MUSTER_*. Call it after setting options, so that a variable they override is not even parsed. */
muster_status settings_read_variables(struct settings *settings, muster_error *error);

/* MindSpore's, XGBoost's, torchrun's, mpirun's, Slurm's and an Indexed Job's variables. */
muster_status settings_read_launchers(struct settings *settings, muster_error *error);

/* Notes Slurm's step, if its tasks, which start that many workers each, make up the job. */
void settings_read_slurm_step(struct settings *settings, int64_t workers_per_task);

/* Whether TLS or its absence was asked for. Neither, or both from one source, is an error. */
muster_status settings_choose_tls(const struct settings *settings, bool *uses_tls,
                                  muster_error *error);

static inline bool settings_has(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].source != SOURCE_DEFAULT;
}

/* Empty if there is no value and no default. */
static inline const char *settings_text(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].text;
}

static inline int64_t settings_number(const struct settings *settings, enum setting setting)
{
    return settings->values[setting].number;
}

/* 0 unless it was set: for what a node inherits from its job. */
static inline int64_t settings_stated(const struct settings *settings, enum setting setting)
{
    return settings_has(settings, setting) ? settings_number(settings, setting) : 0;
}

/* `muster doctor` gives its runs such ids. A node joins one only by naming it. */
#define DOCTOR_RUN_PREFIX "muster-doctor-"

static inline bool run_id_is_doctors(const char *run_id)
{
    return strncmp(run_id, DOCTOR_RUN_PREFIX, sizeof DOCTOR_RUN_PREFIX - 1) == 0;
}

/* The word for a TYPE_CHOICE's number; "?" for a number that has none. */
const char *setting_choice_name(enum setting setting, int64_t number);

/* The default as a number, for the scheduler, which applies it to nodes that state nothing. */
int64_t setting_default(enum setting setting);
