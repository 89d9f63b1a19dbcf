#include "client/node/options.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"

enum {
    LARGEST_OPTIONS_BYTES = 4096
};

muster_status options_copy(void *to, size_t size, const void *from, const char *type,
                           muster_error *error)
{
    memset(to, 0, size);
    if (from == NULL)
        return MUSTER_OK;

    const size_t stated = *(const size_t *)from;
    if (stated < sizeof stated || stated > LARGEST_OPTIONS_BYTES || stated % sizeof(int32_t) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.size is %zu: set it to sizeof(%s)", stated, type);
    for (size_t i = size; i < stated; i++) {
        if (((const char *)from)[i] != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s sets a field that release %s of the library does not have", type,
                             MUSTER_VERSION_TEXT);
    }
    memcpy(to, from, MIN(size, stated));
    return MUSTER_OK;
}

void result_give(void *to, const void *from, size_t size)
{
    const size_t known = MIN(size, *(const size_t *)to);
    memcpy((size_t *)to + 1, (const size_t *)from + 1, known - sizeof(size_t));
}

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

/* Spelled as a user would, so that options and variables pass the same checks. */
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

muster_status options_resolve(const muster_node_options *options, struct settings *settings,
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
