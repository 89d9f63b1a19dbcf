#include "client/node/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/process/rank_claim.h"
#include "common/base/text.h"
#include "common/config/launchers.h"

struct text_option {
    enum setting setting;
    const char *origin;
    const char *value;
};

struct number_option {
    enum setting setting;
    const char *origin;
    int64_t value;
    bool is_zero_meant;
};

/* The number is turned into the text that a user would write, so that options and variables pass
 * the same checks. */
static muster_status set_number(struct settings *settings, const struct number_option *option,
                                muster_error *error)
{
    const enum setting_type type = setting_rows[option->setting].type;
    char text[32] = "";
    if (option->value == 0 && !option->is_zero_meant)
        return MUSTER_OK;
    if (type == TYPE_CHOICE && setting_choice_name(option->setting, option->value)[0] != '?')
        TEXT_COPY(text, setting_choice_name(option->setting, option->value));
    else
        text_append(text, sizeof text, "%" PRId64 "%s", option->value,
                    type == TYPE_DURATION ? "ms" : "");
    return settings_set(settings, option->setting, SOURCE_OPTION, option->origin, text, error);
}

#define FIELD(name) "options." #name, options->name

static muster_status read_settings(const muster_node_options *options, struct settings *settings,
                                   muster_error *error)
{
    const struct text_option texts[] = {
        {SETTING_SCHEDULER, FIELD(scheduler)},
        {SETTING_TLS_DIR, FIELD(tls_dir)},
        {SETTING_TLS_CA, FIELD(tls_ca)},
        {SETTING_TLS_SERVER_NAME, FIELD(tls_server_name)},
        {SETTING_JOB, FIELD(job)},
        {SETTING_RUN_ID, FIELD(run_id)},
        {SETTING_NODE_ID, FIELD(node_id)},
        {SETTING_LISTEN, FIELD(listen)},
        {SETTING_ADVERTISE, FIELD(advertise)},
        {SETTING_INTERFACE, FIELD(interface)},
        {SETTING_LOCALITY, FIELD(locality)},
        {SETTING_NCCL_PATH, FIELD(nccl_path)},
    };
    const struct number_option numbers[] = {
        {SETTING_INSECURE, FIELD(insecure) != 0},
        {SETTING_DIAL_ONLY, FIELD(dial_only) != 0},
        {SETTING_ROLE, FIELD(role)},
        {SETTING_RANK, FIELD(rank), options->has_rank != 0},
        {SETTING_WORKERS, FIELD(workers)},
        {SETTING_SERVERS, FIELD(servers), options->has_servers != 0},
        {SETTING_ON_FAILURE, FIELD(on_failure)},
        {SETTING_MIN_WORKERS, FIELD(min_workers)},
        {SETTING_SETTLE_TIME, FIELD(settle_time_ms), options->has_settle_time != 0},
        {SETTING_ORDER, FIELD(order)},
        {SETTING_TRANSPORT, FIELD(transport)},
        {SETTING_CUDA_IMPLEMENTATION, FIELD(cuda_implementation)},
        {SETTING_STRIPES, FIELD(stripes)},
        {SETTING_LINK_THREADS, FIELD(link_threads), options->has_link_threads != 0},
        {SETTING_NODE_TIMEOUT, FIELD(node_timeout_ms)},
        {SETTING_JOIN_TIMEOUT, FIELD(join_timeout_ms)},
        {SETTING_OP_TIMEOUT, FIELD(op_timeout_ms)},
        {SETTING_SCHEDULER_TIMEOUT, FIELD(scheduler_timeout_ms)},
        {SETTING_FINISH_TIMEOUT, FIELD(finish_timeout_ms), options->has_finish_timeout != 0},
    };

    settings_init(settings);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(texts); i++)
        status = settings_set(settings, texts[i].setting, SOURCE_OPTION, texts[i].origin,
                              texts[i].value, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(numbers); i++)
        status = set_number(settings, &numbers[i], error);
    if (status == MUSTER_OK)
        status = settings_read_variables(settings, error);
    return status == MUSTER_OK ? settings_read_launchers(settings, error) : status;
}

/* Turns the settings of a rank's child process into those of a job of one node, and leaves the
 * place in the job to `holder`. Fails if the child's options need a larger job. */
static muster_status leave_place_to(const struct claim_holder *holder, enum setting part,
                                    struct settings *settings, muster_error *error)
{
    const struct setting_value place = settings->values[part];
    rank_claim_forget_job(settings);
    const struct {
        enum setting setting;
        int64_t most;
    } limits[] = {{SETTING_WORKERS, 1},
                  {SETTING_SERVERS, 0},
                  {SETTING_RANK, 0},
                  {SETTING_ROLE, MUSTER_ROLE_WORKER}};
    const struct setting_value *excess =
        settings_has(settings, SETTING_SCHEDULER) ? &settings->values[SETTING_SCHEDULER] : NULL;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (settings_number(settings, limits[i].setting) > limits[i].most)
            excess = &settings->values[limits[i].setting];
    }
    if (excess == NULL)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "%s is \"%s\", but this process can only run alone: it inherited %s=%s from "
                     "process %d, which holds that place in the job; to join, give it a node id or "
                     "a job of its own",
                     excess->origin, excess->text, place.origin, place.text, holder->pid);
}

/* True if the process's children would find the same value for `part` in their variables. */
static bool is_inheritable(const struct settings *settings, enum setting part)
{
    if (settings->values[part].source != SOURCE_OPTION)
        return settings_has(settings, part);
    struct settings *inherited = malloc(sizeof *inherited);
    const bool is_same = inherited != NULL &&
                         read_settings(&(muster_node_options){0}, inherited, NULL) == MUSTER_OK &&
                         strcmp(settings_text(inherited, part), settings_text(settings, part)) == 0;
    free(inherited);
    return is_same;
}

/* Claims the node id and the rank. Registering with either is enough to replace a node, so each has
 * a claim of its own. */
static muster_status claim_place(struct settings *settings, muster_error *error)
{
    static const enum setting parts[] = {SETTING_NODE_ID, SETTING_RANK};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(parts); i++) {
        if (!is_inheritable(settings, parts[i]))
            continue;
        const struct claim_name name = rank_claim_name(settings, parts[i]);
        struct claim_holder holder = {0};
        if (settings->values[parts[i]].source != SOURCE_OPTION)
            status = rank_claim_find_relative(&name, &holder, error);
        if (status != MUSTER_OK)
            break;
        if (!holder.exists)
            status = rank_claim_take(&name, error);
        else if (parts[i] == SETTING_RANK && settings_has(settings, SETTING_NODE_ID))
            /* This process inherited the rank but has a node id of its own, so it means to join,
             * with another rank. */
            settings_reset(settings, SETTING_RANK);
        else
            return leave_place_to(&holder, parts[i], settings, error);
    }
    return status;
}

muster_status options_resolve(const muster_node_options *options, struct settings *settings,
                              muster_error *error)
{
    const muster_status status = read_settings(options, settings, error);
    return status == MUSTER_OK && settings_has(settings, SETTING_SCHEDULER)
               ? claim_place(settings, error)
               : status;
}
