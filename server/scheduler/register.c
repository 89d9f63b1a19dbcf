/* Register: which run a node belongs to, and whether that run will have it. */
#include "server/scheduler/parts.h"

#include <inttypes.h>
#include <string.h>

#include "common/config/settings.h"
#include "common/net/address.h"

struct job_setting {
    const char *field;
    enum setting setting;
    size_t offset;
    int64_t unstated;
};

static const struct job_setting job_settings[] = {
    {"workers", SETTING_WORKERS, offsetof(struct job_settings, workers), 0},
    {"servers", SETTING_SERVERS, offsetof(struct job_settings, servers), SERVERS_UNSTATED},
    {"onFailure", SETTING_ON_FAILURE, offsetof(struct job_settings, on_failure), 0},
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

static muster_status check_request(const struct registration *request, muster_error *error)
{
    const char *const names[][2] = {{"runId", request->run_id},
                                    {"nodeId", request->node_id},
                                    {"incarnation", request->incarnation},
                                    {"locality", request->locality},
                                    {"version", request->version}};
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

static muster_status check_agreement(const struct run *run, const struct registration *request,
                                     muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(job_settings); i++) {
        const struct job_setting *row = &job_settings[i];
        const int64_t stated = value_of(&request->settings, row);
        const int64_t fixed = value_of(&run->settings, row);
        if (stated != row->unstated && stated != fixed)
            return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
                               "job \"%s\" has %s %s, but this node states %s (%s)", run->job->name,
                               row->field, spell(row->setting, fixed).text,
                               spell(row->setting, stated).text,
                               setting_rows[row->setting].variable);
    }
    if (run->settings.transport == TRANSPORT_PLAINTEXT &&
        request->settings.transport != TRANSPORT_PLAINTEXT)
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
                           "job \"%s\" has transport plaintext, which every node must ask for "
                           "itself (MUSTER_TRANSPORT)",
                           run->job->name);
    return MUSTER_OK;
}

static const char *plural_of(int32_t role)
{
    return role == ROLE_SERVER ? "servers" : "workers";
}

static muster_status check_fit(const char *job, const struct job_settings *settings,
                               const struct registration *request, muster_error *error)
{
    const int64_t size = request->role == ROLE_SERVER ? settings->servers : settings->workers;
    if (size == 0)
        return error_blame(
            error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_MISMATCH, -1,
            "job \"%s\" has no servers; its first node must state how many (MUSTER_SERVERS)", job);
    if (request->has_rank && request->rank >= size)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "rank is %d, but job \"%s\" has %" PRId64 " %s", request->rank, job, size,
                         plural_of(request->role));
    return MUSTER_OK;
}

/* `replaced` is the node whose seat this one would take, or NULL. */
static muster_status check_seat(const struct run *run, const struct registration *request,
                                const struct node *replaced, muster_error *error)
{
    const struct roster *roster = &run->rosters[request->role];
    const bool frees_a_seat = replaced != NULL && (int32_t)replaced->role == request->role;
    if (roster->present - frees_a_seat == roster->size)
        return error_blame(
            error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, -1,
            "job \"%s\" is full: it already has all %d of its %s, so node %s is one too many",
            run->job->name, roster->size, plural_of(request->role), request->node_id);
    const struct node *holder = request->has_rank ? roster->by_rank[request->rank] : NULL;
    if (holder != NULL && holder != replaced)
        return error_set(error, MUSTER_ALREADY_EXISTS, "rank %d of job \"%s\" is taken by node %s",
                         request->rank, run->job->name, holder->id);
    return MUSTER_OK;
}

static muster_status admit(struct run *run, const struct registration *request,
                           struct node *replaced, struct node **out, muster_error *error)
{
    *out = node_new(run, request);
    if (*out == NULL)
        return error_no_memory(error);
    if (replaced != NULL) {
        replaced->state = NODE_LOST;
        replaced->fate = "was replaced by a new incarnation with the same id";
        roster_retire(replaced);
    }
    if (run->nodes.count == 0 && run->retired.count == 0)
        scheduler_record((struct record){RECORD_RUN, .run = run});
    if (roster_add(*out))
        return MUSTER_OK;
    node_free(*out);
    return error_no_memory(error);
}

static muster_status start_run(struct scheduler *scheduler, const struct registration *request,
                               struct node **out, muster_error *error)
{
    struct job_settings settings = request->settings;
    if (settings.workers == 0)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "workers is missing: the first node of job \"%s\" must state its size (MUSTER_WORKERS)",
            request->job);
    for (size_t i = 0; i < COUNT_OF(job_settings); i++) {
        const struct job_setting *row = &job_settings[i];
        if (value_of(&settings, row) == row->unstated)
            *(int64_t *)((char *)&settings + row->offset) = setting_default(row->setting);
    }
    muster_status status = check_fit(request->job, &settings, request, error);
    if (status != MUSTER_OK)
        return status;
    if (scheduler->live_runs >= LIMIT_LIVE_JOBS ||
        scheduler->live_seats + settings.workers + settings.servers > LIMIT_LIVE_NODES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the scheduler is at its limit of %d live jobs, or of %d nodes in them",
                         LIMIT_LIVE_JOBS, LIMIT_LIVE_NODES);

    struct run *run = run_new(scheduler, request->job, request->run_id, &settings);
    if (run == NULL)
        return error_no_memory(error);
    status = admit(run, request, NULL, out, error);
    if (status != MUSTER_OK)
        run_free(run);
    return status;
}

static bool was_replaced(const struct run *run, const struct registration *request)
{
    LIST_EACH (const struct node, node, &run->retired, in_run) {
        if (node->state == NODE_LOST && strcmp(node->id, request->node_id) == 0 &&
            strcmp(node->incarnation, request->incarnation) == 0)
            return true;
    }
    return false;
}

/* Fencing a ranked node is a loss, which ends the run; the newcomer then starts the next. */
static muster_status succeed(struct node *holder, const struct registration *request,
                             struct node **out, muster_error *error)
{
    struct run *run = holder->run;
    struct registration next = *request;
    next.settings = run->settings;
    liveness_lose(holder, "a new process registered with its id");
    return start_run(run->scheduler, &next, out, error);
}

static muster_status join_live_run(struct run *run, const struct registration *request,
                                   struct node **out, muster_error *error)
{
    if (request->run_id[0] != '\0' && strcmp(request->run_id, run->id) != 0)
        return error_set(
            error, MUSTER_UNAVAILABLE,
            "run \"%s\" of job \"%s\" is still live; run \"%s\" must wait for it to end", run->id,
            run->job->name, request->run_id);

    struct node *holder = INDEX_FIND(&run->nodes_by_id, request->node_id, struct node, id);
    if (holder != NULL && !identity_equals(&holder->identity, request->identity))
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "node %s of job \"%s\" belongs to another identity than %s", holder->id,
                         run->job->name, identity_format(request->identity).text);
    const bool is_retry = holder != NULL && strcmp(holder->incarnation, request->incarnation) == 0;
    const bool is_ending =
        run->rosters[ROLE_WORKER].finished + run->rosters[ROLE_SERVER].finished > 0;
    if (!is_retry && (holder != NULL ? holder->state == NODE_FINISHED : is_ending))
        return error_set(error, MUSTER_UNAVAILABLE,
                         "job \"%s\" is finishing; its next run must wait for that",
                         run->job->name);
    if (holder != NULL && !is_retry && was_replaced(run, request))
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, -1,
                           "this incarnation of node %s was replaced", holder->id);

    muster_status status = check_agreement(run, request, error);
    if (status == MUSTER_OK)
        status = check_fit(run->job->name, &run->settings, request, error);
    if (status != MUSTER_OK)
        return status;
    if (is_retry) {
        liveness_hear(holder);
        *out = holder;
        return MUSTER_OK;
    }
    if (holder != NULL && holder->rank >= 0)
        return succeed(holder, request, out, error);
    status = check_seat(run, request, holder, error);
    return status == MUSTER_OK ? admit(run, request, holder, out, error) : status;
}

static muster_status check_not_superseded(const struct job *job, const char *run_id,
                                          muster_error *error)
{
    const struct run *latest = list_last(&job->runs);
    if (run_id[0] == '\0' || strcmp(latest->id, run_id) == 0)
        return MUSTER_OK;
    LIST_EACH (const struct run, run, &job->runs, in_job) {
        if (strcmp(run->id, run_id) == 0)
            return error_set(error, MUSTER_FAILED_PRECONDITION,
                             "run \"%s\" of job \"%s\" was superseded by run \"%s\"", run_id,
                             job->name, latest->id);
    }
    return MUSTER_OK;
}

/* A retry whose run failed before the answer arrived must learn that, not start another run. */
static struct node *find_late_retry(const struct run *run, const struct registration *request)
{
    struct node *node = INDEX_FIND(&run->nodes_by_id, request->node_id, struct node, id);
    const bool is_retry = node != NULL && run->state == RUN_FAILED &&
                          request->incarnation[0] != '\0' &&
                          strcmp(node->incarnation, request->incarnation) == 0 &&
                          identity_equals(&node->identity, request->identity) &&
                          (request->run_id[0] == '\0' || strcmp(request->run_id, run->id) == 0);
    return is_retry ? node : NULL;
}

/* From the incarnation if there is one, so that a retry gets the same id. */
static void generate_id(struct scheduler *scheduler, const char *incarnation, name_text id)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (const char *at = incarnation; *at != '\0'; at++)
        hash = (hash ^ (uint8_t)*at) * 0x100000001B3;
    if (incarnation[0] == '\0')
        scheduler->effects.random(scheduler->effects.context, (uint8_t *)&hash, sizeof hash);
    id[0] = '\0';
    text_append(id, sizeof(name_text), "node-%016" PRIx64, hash);
}

muster_status scheduler_register(struct scheduler *scheduler, const struct registration *stated,
                                 struct node **out, muster_error *error)
{
    struct registration request = *stated;
    if (request.role == 0)
        request.role = ROLE_WORKER;
    if (request.join_timeout_ms == 0)
        request.join_timeout_ms = setting_default(SETTING_JOIN_TIMEOUT);
    muster_status status = scheduler_choose_job(request.identity, stated->job, &request.job, error);
    if (status == MUSTER_OK)
        status = check_request(&request, error);
    if (status != MUSTER_OK)
        return status;

    name_text generated;
    if (request.node_id[0] == '\0') {
        generate_id(scheduler, request.incarnation, generated);
        request.node_id = generated;
    }
    const struct job *job = INDEX_FIND(&scheduler->jobs_by_name, request.job, struct job, name);
    if (job == NULL)
        return start_run(scheduler, &request, out, error);
    status = check_not_superseded(job, request.run_id, error);
    if (status != MUSTER_OK)
        return status;

    struct run *latest = list_last(&job->runs);
    if (run_is_live(latest))
        return join_live_run(latest, &request, out, error);
    *out = find_late_retry(latest, &request);
    return *out != NULL ? MUSTER_OK : start_run(scheduler, &request, out, error);
}
