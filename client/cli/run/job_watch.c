#include "client/cli/run/job_watch.h"

#include <muster/node.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/run/placement.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/text.h"

enum {
    FORMING_POLL_MS = 1000,
    READY_POLL_MS = 5000,
    ANSWER_MS = 1000,
    SLOW_MS = 2000,    /* How long a wait lasts before it is mentioned. */
    REPEAT_MS = 30000, /* How long before an unchanged wait is mentioned again. */
    LOCAL_IDS_SHOWN = 6,
};

struct job_watch {
    const struct launch *launch;
    struct output_copier *copier;
    struct credentials *credentials;
    struct rpc_channel *channel;
    struct event *timer;
    struct rpc_request *request;
    struct job_snapshot snapshot;
    int64_t poll_ms;
    int64_t waiting_since_ms; /* 0 while nobody waits. */
    int64_t said_ms;
    char said[1024];
    char live_run[LIMIT_NAME_BYTES + 1]; /* The run that is followed until its end has been seen. */
    int64_t asked_ns;
    bool is_poll_due;
    bool is_paused;
    char sent_failure[sizeof(((muster_error *)NULL)->message)];
    int sent_failure_local_rank;
    void (*changed)(void *context);
    void (*done)(void *context);
    void *context;
};

static int local_rank_of(const struct job_watch *watch, const char *node_id)
{
    const size_t length = strlen(watch->launch->id);
    int64_t index;
    const bool is_ours =
        strncmp(node_id, watch->launch->id, length) == 0 && node_id[length] == '-' &&
        parse_integer(node_id + length + 1, 0, watch->launch->count - 1, &index, NULL) == MUSTER_OK;
    return is_ours ? (int)index : -1;
}

static void mention(struct job_watch *watch, const char *wait)
{
    const int64_t now_ms = clock_now_ms();
    if (wait[0] == '\0' || watch->waiting_since_ms == 0)
        watch->waiting_since_ms = wait[0] != '\0' ? now_ms : 0;
    const int64_t pause_ms = strcmp(wait, watch->said) == 0 ? REPEAT_MS : SLOW_MS;
    if (watch->done != NULL || wait[0] == '\0' || now_ms - watch->waiting_since_ms < SLOW_MS ||
        now_ms - watch->said_ms < pause_ms)
        return;
    output_copier_print(watch->copier, "%s", wait);
    TEXT_COPY(watch->said, wait);
    watch->said_ms = now_ms;
}

/* Adds our own ranks that have not registered to the text in `wait`. The scheduler cannot name
 * nodes that it has never heard of. */
static void add_absent(struct job_watch *watch, const Muster__V1__Job *job, char *wait,
                       size_t capacity)
{
    const struct launch *launch = watch->launch;
    const bool needs_all =
        job->settings != NULL &&
        job->settings->workers == settings_number(&launch->settings, SETTING_WORKERS);
    const bool is_slow =
        watch->waiting_since_ms != 0 && clock_now_ms() - watch->waiting_since_ms >= SLOW_MS;
    int shown = 0;
    for (int local = 0; job->next_page_token[0] == '\0' && local < launch->count; local++) {
        size_t index = 0;
        while (index < job->n_nodes && local_rank_of(watch, job->nodes[index]->node_id) != local)
            index++;
        if (index < job->n_nodes)
            continue;
        watch->snapshot.nodes[local].is_awaited = needs_all && is_slow;
        if (shown++ < LOCAL_IDS_SHOWN)
            text_append(wait, capacity, "%s%s-%d",
                        shown == 1 ? "; not yet here from this host: " : ", ", launch->id, local);
    }
    if (shown > LOCAL_IDS_SHOWN)
        text_append(wait, capacity, " and %d more", shown - LOCAL_IDS_SHOWN);
}

/* Returns how often the node's rank had been restarted when the node began, or -1 if it is not a
 * process of ours. */
static int restarts_of(const struct job_watch *watch, const Muster__V1__Node *node)
{
    const size_t length = strlen(watch->launch->nonce);
    int64_t restarts;
    const bool is_ours =
        strncmp(node->launcher_id, watch->launch->nonce, length) == 0 &&
        node->launcher_id[length] == '.' &&
        parse_integer(node->launcher_id + length + 1, 0, INT32_MAX, &restarts, NULL) == MUSTER_OK;
    return is_ours ? (int)restarts : -1;
}

static enum presence presence_of(const Muster__V1__Node *node, bool is_ours)
{
    const bool is_lost = node->state == MUSTER__V1__NODE_STATE__NODE_STATE_LOST;
    const bool is_removed = node->state == MUSTER__V1__NODE_STATE__NODE_STATE_REMOVED;
    if (!is_ours)
        return is_lost || is_removed ? PRESENCE_ABSENT : PRESENCE_REPLACED;
    if (is_removed || node->state == MUSTER__V1__NODE_STATE__NODE_STATE_LEAVING)
        return PRESENCE_REMOVED;
    if (node->state == MUSTER__V1__NODE_STATE__NODE_STATE_FINISHED)
        return PRESENCE_FINISHED;
    return node->is_evicted               ? PRESENCE_EVICTED
           : node->replaced_by[0] != '\0' ? PRESENCE_REPLACED
                                          : PRESENCE_PRESENT;
}

/* Nodes come oldest first, so the last one with a given id overwrites the others. */
static void read_node(struct job_watch *watch, const Muster__V1__Job *job,
                      const Muster__V1__Node *node)
{
    const int local = local_rank_of(watch, node->node_id);
    if (local < 0 || job->settings == NULL)
        return;
    const int restarts = restarts_of(watch, node);
    /* A node without our launcher id may still have one of our node ids: with --node-id it may be
     * from an earlier launch, and after a restart from an earlier attempt. */
    const bool is_ours =
        restarts >= 0 || (!settings_has(&watch->launch->settings, SETTING_NODE_ID) &&
                          watch->launch->attempt->number == 0);
    struct node_snapshot *snapshot = &watch->snapshot.nodes[local];
    watch->snapshot.is_ours |= is_ours;
    snapshot->presence = presence_of(node, restarts >= 0);
    if (!is_ours)
        return;
    snapshot->rank = node->rank;
    snapshot->has_rank = node->state == MUSTER__V1__NODE_STATE__NODE_STATE_ACTIVE;
    TEXT_COPY(snapshot->failure_message, node->failure_message);
    snapshot->restarts = restarts;
    snapshot->is_silent = node->state == MUSTER__V1__NODE_STATE__NODE_STATE_LOST &&
                          node->silent_ms >= job->settings->node_timeout_ms;
}

static void read_sizes(struct job_watch *watch, const Muster__V1__Job *job)
{
    const bool are_servers =
        settings_number(&watch->launch->settings, SETTING_ROLE) == MUSTER_ROLE_SERVER;
    const Muster__V1__JobSettings *settings = job->settings;
    watch->snapshot.wanted_size = are_servers ? settings->servers : settings->workers;
    watch->snapshot.present_size =
        MAX(job->present_count - (are_servers ? settings->workers : settings->servers), 0);
}

static bool is_operators(const Muster__V1__Cause *cause)
{
    return cause->reason == MUSTER_REASON_PEER_ABORTED && cause->node_id[0] == '\0';
}

static void read_job(struct job_watch *watch, const Muster__V1__Job *job)
{
    struct job_snapshot *snapshot = &watch->snapshot;
    snapshot->is_ours = false;
    for (int local = 0; local < watch->launch->count; local++)
        snapshot->nodes[local] =
            (struct node_snapshot){.rank = snapshot->nodes[local].rank, .restarts = -1};
    for (size_t i = 0; i < job->n_former_nodes; i++)
        read_node(watch, job, job->former_nodes[i]);
    for (size_t i = 0; i < job->n_nodes; i++)
        read_node(watch, job, job->nodes[i]);

    snapshot->state = job->state;
    if (job->settings != NULL && (snapshot->is_ours || !job_has_ended(job->state))) {
        read_sizes(watch, job);
        snapshot->policy = job->settings->on_failure;
        snapshot->least_workers =
            snapshot->policy == MUSTER__V1__FAILURE_POLICY__FAILURE_POLICY_SHRINK
                ? job->settings->min_workers
                : job->settings->workers;
    }
    snapshot->finished_count = job->finished_count;
    TEXT_COPY(snapshot->live_run, job_has_ended(job->state) ? "" : job->run_id);
    TEXT_COPY(snapshot->waiting, job->forming_message);
    TEXT_COPY(watch->live_run, snapshot->is_ours && !job_has_ended(job->state) ? job->run_id : "");
    const Muster__V1__Cause *cause =
        snapshot->is_ours && job->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED
            ? job->first_cause
            : NULL;
    snapshot->was_aborted |= cause != NULL && is_operators(cause);
    TEXT_COPY(snapshot->first_cause, cause != NULL ? cause->message : watch->sent_failure);
    snapshot->first_cause_local_rank =
        cause != NULL ? local_rank_of(watch, cause->node_id) : watch->sent_failure_local_rank;

    const Muster__V1__Cause *departure = job->group_failure;
    const int leaver = departure != NULL && departure->reason == MUSTER_REASON_PEER_FINISHED
                           ? local_rank_of(watch, departure->node_id)
                           : -1;
    snapshot->early_leaver_local_rank =
        leaver >= 0 && snapshot->nodes[leaver].presence != PRESENCE_FINISHED ? leaver : -1;
}

static void on_job(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__Job *job = (const void *)message;
    struct job_watch *watch = context;
    read_job(watch, job);

    const bool is_forming = job->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
    char wait[sizeof watch->said] = "";
    if (job->forming_message[0] != '\0')
        text_append(wait, sizeof wait,
                    is_forming ? "waiting for job \"%s\" to form: %s" : "job \"%s\" is waiting: %s",
                    job->job, job->forming_message);
    if (is_forming)
        add_absent(watch, job, wait, sizeof wait);
    mention(watch, wait);
    /* Once the ranks are under way there is less to say, and many launchers may be asking. */
    const bool is_settled = wait[0] == '\0' && job->state == MUSTER__V1__JOB_STATE__JOB_STATE_READY;
    watch->poll_ms =
        is_settled ? MIN(watch->poll_ms + FORMING_POLL_MS, READY_POLL_MS) : FORMING_POLL_MS;
}

static void on_answered(void *context, const muster_error *error)
{
    struct job_watch *watch = context;
    watch->request = NULL;
    watch->snapshot.asked_ns = watch->asked_ns;
    watch->snapshot.is_unanswered = error != NULL && error->status != MUSTER_NOT_FOUND;
    if (error != NULL && error->status == MUSTER_NOT_FOUND)
        watch->live_run[0] = '\0';
    if (watch->done != NULL) {
        watch->done(watch->context);
        return;
    }
    /* NOT_FOUND means that no node has registered yet, so there is no wait to mention. */
    char wait[sizeof watch->said] = "";
    if (error != NULL && error->status != MUSTER_NOT_FOUND)
        text_append(wait, sizeof wait, "waiting for the scheduler: %s", error->message);
    if (error != NULL)
        mention(watch, wait);
    loop_after(watch->timer, watch->is_poll_due ? 0
                             : error != NULL    ? FORMING_POLL_MS
                                                : watch->poll_ms);
    watch->changed(watch->context);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct job_watch *watch = context;
    Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
    request.job = (char *)settings_text(&watch->launch->settings, SETTING_JOB);
    char prefix[LIMIT_NAME_BYTES + 2] = "";
    text_append(prefix, sizeof prefix, "%s-", watch->launch->id);
    request.node_id_prefix = prefix;
    request.run_id = watch->live_run;
    watch->asked_ns = clock_now_ns();
    watch->is_poll_due = false;
    const struct rpc_request_options options = {
        .deadline_ms = clock_now_ms() + (watch->done != NULL ? ANSWER_MS : SLOW_MS),
        .received = on_job,
        .done = on_answered,
        .context = watch};
    watch->request = rpc_request_start(watch->channel, &method_list_nodes, &request.base, &options);
    if (watch->request == NULL)
        on_answered(watch, NULL);
}

static muster_status set_up(struct job_watch *watch, struct event_base *loop, struct launch *launch,
                            muster_error *error)
{
    struct rpc_channel_options options;
    char job[LIMIT_NAME_BYTES + 1];
    muster_status status = scheduler_endpoint_from_settings(&launch->settings, &options, error);
    watch->credentials = options.credentials;
    const bool knows_job =
        !scheduler_endpoint_must_ask_for_job(&launch->settings, watch->credentials);
    if (status == MUSTER_OK && knows_job)
        status = scheduler_endpoint_choose_job(
            &launch->settings, watch->credentials != NULL ? watch->credentials->own.job : "", job,
            error);
    if (status == MUSTER_OK && knows_job)
        status = settings_set(&launch->settings, SETTING_JOB, SOURCE_OPTION, "--job", job, error);
    if (status != MUSTER_OK)
        return status;

    muster_error warning;
    if (watch->credentials != NULL &&
        credentials_check_life(watch->credentials, &warning) != MUSTER_OK)
        output_copier_print(watch->copier, "warning: %s", warning.message);
    watch->channel = rpc_channel_new(loop, &options);
    watch->timer = evtimer_new(loop, on_timer, watch);
    watch->snapshot =
        (struct job_snapshot){.nodes = calloc((size_t)launch->count, sizeof(struct node_snapshot)),
                              .first_cause = "",
                              .first_cause_local_rank = -1,
                              .early_leaver_local_rank = -1};
    if (watch->channel == NULL || watch->timer == NULL || watch->snapshot.nodes == NULL)
        return error_no_memory(error);
    if (launch->is_private || settings_has(&launch->settings, SETTING_ON_FAILURE))
        watch->snapshot.policy =
            (Muster__V1__FailurePolicy)settings_number(&launch->settings, SETTING_ON_FAILURE);
    for (int local = 0; local < launch->count; local++)
        watch->snapshot.nodes[local] = (struct node_snapshot){.rank = -1, .restarts = -1};
    return MUSTER_OK;
}

muster_status job_watch_new(struct event_base *loop, struct launch *launch,
                            struct output_copier *copier, void (*changed)(void *context),
                            void *context, struct job_watch **out, muster_error *error)
{
    struct job_watch *watch = malloc(sizeof *watch);
    if (watch == NULL)
        return error_no_memory(error);
    *watch = (struct job_watch){.launch = launch,
                                .copier = copier,
                                .poll_ms = FORMING_POLL_MS,
                                .is_paused = true,
                                .sent_failure_local_rank = -1,
                                .changed = changed,
                                .context = context};
    const muster_status status = set_up(watch, loop, launch, error);
    if (status == MUSTER_OK)
        *out = watch;
    else
        job_watch_free(watch);
    return status;
}

void job_watch_free(struct job_watch *watch)
{
    if (watch == NULL)
        return;
    rpc_channel_free(watch->channel);
    loop_event_free(watch->timer);
    credentials_release(watch->credentials);
    free(watch->snapshot.nodes);
    free(watch);
}

struct rpc_channel *job_watch_channel(const struct job_watch *watch)
{
    return watch->channel;
}

void job_watch_set_paused(struct job_watch *watch, bool is_paused)
{
    if (is_paused == watch->is_paused)
        return;
    watch->is_paused = is_paused;
    watch->waiting_since_ms = 0;
    rpc_request_cancel(watch->request);
    watch->request = NULL;
    event_del(watch->timer);
    if (!is_paused)
        loop_after(watch->timer,
                   watch->is_poll_due || watch->done != NULL ? 0 : FORMING_POLL_MS / 2);
}

void job_watch_note_placement(struct job_watch *watch)
{
    const struct placement *placement = watch->launch->placement;
    for (int local = 0; local < watch->launch->count; local++) {
        if (placement->ranks[local] < placement->world_size)
            watch->snapshot.nodes[local].rank = placement->ranks[local];
    }
}

void job_watch_note_failure(struct job_watch *watch, const Muster__V1__Cause *cause)
{
    watch->snapshot.was_aborted |= is_operators(cause);
    TEXT_COPY(watch->sent_failure, cause->message);
    watch->sent_failure_local_rank = local_rank_of(watch, cause->node_id);
    TEXT_COPY(watch->snapshot.first_cause, watch->sent_failure);
    watch->snapshot.first_cause_local_rank = watch->sent_failure_local_rank;
}

void job_watch_poll_now(struct job_watch *watch)
{
    watch->is_poll_due = true;
    if (watch->request == NULL && !watch->is_paused)
        loop_after(watch->timer, 0);
}

void job_watch_poll_last(struct job_watch *watch, void (*done)(void *context))
{
    rpc_request_cancel(watch->request);
    watch->request = NULL;
    watch->done = done;
    event_del(watch->timer);
    if (!watch->is_paused)
        loop_soon(watch->timer);
}

const struct job_snapshot *job_watch_snapshot(const struct job_watch *watch)
{
    return &watch->snapshot;
}
