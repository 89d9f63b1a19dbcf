#include "server/scheduler/core/membership/register_checks.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/net/address.h"
#include "common/pki/certificate.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/runs/run.h"

struct job_setting {
    const char *field;
    enum setting setting;
    size_t offset;
    int64_t unstated;
};

static const struct job_setting job_settings[] = {
    {"workers", SETTING_WORKERS, offsetof(struct job_settings, workers), 0},
    {"servers", SETTING_SERVERS, offsetof(struct job_settings, servers), UNSTATED},
    {"onFailure", SETTING_ON_FAILURE, offsetof(struct job_settings, on_failure), 0},
    {"minWorkers", SETTING_MIN_WORKERS, offsetof(struct job_settings, min_workers), 0},
    {"settleTimeMs", SETTING_SETTLE_TIME, offsetof(struct job_settings, settle_time_ms), UNSTATED},
    {"order", SETTING_ORDER, offsetof(struct job_settings, order), 0},
    {"transport", SETTING_TRANSPORT, offsetof(struct job_settings, transport), 0},
    {"nodeTimeoutMs", SETTING_NODE_TIMEOUT, offsetof(struct job_settings, node_timeout_ms), 0},
};

static int64_t value_of(const struct job_settings *settings, const struct job_setting *row)
{
    return *(const int64_t *)((const char *)settings + row->offset);
}

static struct duration_text spell(enum setting setting, int64_t value)
{
    struct duration_text out = {""};
    const enum setting_type type = setting_rows[setting].type;
    if (type == TYPE_CHOICE)
        TEXT_COPY(out.text, setting_choice_name(setting, value));
    else
        text_append(out.text, sizeof out.text, "%" PRId64 "%s", value,
                    type == TYPE_DURATION ? " ms" : "");
    return out;
}

static muster_status check_value(const char *field, enum setting setting, int64_t value,
                                 muster_error *error)
{
    const struct setting_row *row = &setting_rows[setting];
    const int64_t most = row->type == TYPE_DURATION ? LIMIT_DURATION_MS : row->most;
    if (row->type == TYPE_CHOICE && setting_choice_name(setting, value)[0] == '?')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %" PRId64 ", which this scheduler does not know", field, value);
    if (row->type != TYPE_CHOICE && (value < row->least || value > most))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, field, value,
                         row->least, most);
    return MUSTER_OK;
}

static muster_status check_numbers(const struct registration *request, muster_error *error)
{
    muster_status status = check_value("role", SETTING_ROLE, request->role, error);
    if (status == MUSTER_OK && request->has_rank)
        status = check_value("rank", SETTING_RANK, request->rank, error);
    if (status == MUSTER_OK)
        status =
            check_value("joinTimeoutMs", SETTING_JOIN_TIMEOUT, request->join_timeout_ms, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(job_settings); i++) {
        const struct job_setting *row = &job_settings[i];
        if (value_of(&request->settings, row) != row->unstated)
            status =
                check_value(row->field, row->setting, value_of(&request->settings, row), error);
    }
    return status;
}

static muster_status check_peer_port(const struct registration *request, muster_error *error)
{
    const size_t digits = strspn(request->fingerprint, "0123456789abcdef");
    if (request->fingerprint[digits] != '\0' || (digits != 0 && digits != FINGERPRINT_DIGITS))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "fingerprint must be %d lower-case hexadecimal digits",
                         FINGERPRINT_DIGITS);
    if (request->cpu_mask_size > LIMIT_CPU_MASK_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "cpuMask is longer than the limit of %d bytes", LIMIT_CPU_MASK_BYTES);
    if (request->inbound < INBOUND_UNSTATED || request->inbound > INBOUND_NONE)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "inbound is %d, which is unknown",
                         request->inbound);
    if (request->address[0] == '\0')
        return MUSTER_OK;

    struct address address;
    muster_status status = address_parse(request->address, ADDRESS_DIAL, &address, error);
    if (status == MUSTER_OK && address.port < 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "expected HOST:PORT, and the port is missing");
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "address is \"%.160s\"", request->address);
}

muster_status registration_check(const struct registration *request, muster_error *error)
{
    const char *const names[][2] = {{"runId", request->run_id},
                                    {"nodeId", request->node_id},
                                    {"incarnation", request->incarnation},
                                    {"locality", request->locality},
                                    {"version", request->version},
                                    {"stepId", request->step_id != NULL ? request->step_id : ""},
                                    {"launcherId", request->launcher_id}};
    muster_status status = check_numbers(request, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(names); i++)
        status = text_check_name(names[i][0], names[i][1], LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = check_peer_port(request, error);

    const enum identity_kind kind = request->identity->kind;
    if (status == MUSTER_OK && request->role == ROLE_SERVER && kind != IDENTITY_SERVER &&
        kind != IDENTITY_UNCHECKED)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "the server role needs a certificate of kind server, not %s",
                         identity_format(request->identity).text);
    return status;
}

/* Whether the stated size is the job's first or its present one. A node that was started with
 * either belongs to the job too. */
static bool is_other_size_of(const struct run *run, enum setting setting, int64_t stated)
{
    if (setting != SETTING_WORKERS && setting != SETTING_SERVERS)
        return false;
    const bool is_workers = setting == SETTING_WORKERS;
    const struct rank_table *table = &run->rank_tables[is_workers ? ROLE_WORKER : ROLE_SERVER];
    return stated == (is_workers ? run->first_workers : run->first_servers) ||
           stated == table->size || stated == table->settled;
}

/* Refuses a request whose stated settings differ from `settings`. `run` is NULL if no run has these
 * settings yet. */
static muster_status compare_settings(const char *job, const struct job_settings *settings,
                                      const struct run *run, const struct registration *request,
                                      muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(job_settings); i++) {
        const struct job_setting *row = &job_settings[i];
        const int64_t stated = value_of(&request->settings, row);
        const int64_t fixed = value_of(settings, row);
        if (stated != row->unstated && stated != fixed &&
            (run == NULL || !is_other_size_of(run, row->setting, stated)))
            return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
                               "job \"%s\" has %s %s, but this node states %s (%s)", job,
                               row->field, spell(row->setting, fixed).text,
                               spell(row->setting, stated).text,
                               setting_rows[row->setting].variable);
    }
    if (settings->transport == TRANSPORT_PLAINTEXT &&
        request->settings.transport != TRANSPORT_PLAINTEXT)
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
                           "job \"%s\" has transport plaintext, which every node must ask for "
                           "itself (MUSTER_TRANSPORT)",
                           job);
    return MUSTER_OK;
}

muster_status registration_check_agreement(const struct run *run,
                                           const struct registration *request, muster_error *error)
{
    return compare_settings(run->job->name, &run->settings, run, request, error);
}

muster_status registration_check_settings(const char *job, const struct job_settings *settings,
                                          const struct registration *request, muster_error *error)
{
    return compare_settings(job, settings, NULL, request, error);
}

muster_status registration_resolve_settings(const struct registration *request,
                                            struct job_settings *out, muster_error *error)
{
    *out = request->settings;
    const bool is_of_servers =
        out->workers == 0 && request->role == ROLE_SERVER && out->servers > 0;
    if (is_of_servers && out->on_failure == 0)
        out->on_failure = POLICY_SHRINK;
    if (out->workers == 0 && !is_of_servers)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "workers is missing: the first node of job \"%s\" must state its size "
                         "(MUSTER_WORKERS%s)",
                         request->job,
                         request->role == ROLE_SERVER ? ", MUSTER_SERVERS or both" : "");
    for (size_t i = 0; i < COUNT_OF(job_settings); i++) {
        const struct job_setting *row = &job_settings[i];
        if (value_of(out, row) == row->unstated && row->setting != SETTING_WORKERS)
            *(int64_t *)((char *)out + row->offset) = setting_default(row->setting);
    }
    const int64_t size = is_of_servers ? out->servers : out->workers;
    if (out->min_workers > size)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "minWorkers is %" PRId64
                         " (MUSTER_MIN_WORKERS), but the job has only %" PRId64 " %s",
                         out->min_workers, size, is_of_servers ? "servers" : "workers");
    return registration_check_fit(request->job, out, request, error);
}

muster_status registration_check_fit(const char *job, const struct job_settings *settings,
                                     const struct registration *request, muster_error *error)
{
    const int64_t size = request->role == ROLE_SERVER ? settings->servers : settings->workers;
    if (size == 0)
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
                           "job \"%s\" has no %s; its first node must state how many (%s)", job,
                           role_plural((enum role)request->role),
                           request->role == ROLE_SERVER ? "MUSTER_SERVERS" : "MUSTER_WORKERS");
    /* Under the other policies, a node that asks for a rank beyond the size becomes a spare. */
    if (request->has_rank && request->rank >= size && settings->on_failure == POLICY_ABORT)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "rank is %d, but job \"%s\" has %" PRId64 " %s", request->rank, job, size,
                         role_plural((enum role)request->role));
    return MUSTER_OK;
}
