#include "client/cli/run/job_watch.h"

#include <stdlib.h>
#include <string.h>

#include "client/node/target.h"
#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "proto/methods.h"

enum {
    FORMING_POLL_MS = 1000,
    READY_POLL_MS = 5000,
    ANSWER_MS = 1000,
    SLOW_MS = 2000,    /* How long a wait lasts before it is mentioned, */
    REPEAT_MS = 30000, /* and before it is mentioned again unchanged. */
    LOCAL_IDS_SHOWN = 6,
};

struct job_watch {
    const struct launch *launch;
    struct relay *relay;
    SSL_CTX *tls;
    struct rpc_channel *channel;
    struct event *timer;
    struct rpc_request *request;
    struct job_news news;
    int64_t poll_ms;
    int64_t waiting_since_ms; /* 0 while nobody waits. */
    int64_t said_ms;
    char said[1024];
    char live_run[LIMIT_NAME_BYTES + 1];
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
    relay_say(watch->relay, "%s", wait);
    TEXT_COPY(watch->said, wait);
    watch->said_ms = now_ms;
}

/* The scheduler cannot name those that it has never heard of, but we know our own. */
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
        watch->news.is_awaited[local] = needs_all && is_slow;
        if (shown++ < LOCAL_IDS_SHOWN)
            text_append(wait, capacity, "%s%s-%d",
                        shown == 1 ? "; not yet here from this host: " : ", ", launch->id, local);
    }
    if (shown > LOCAL_IDS_SHOWN)
        text_append(wait, capacity, " and %d more", shown - LOCAL_IDS_SHOWN);
}

static void read_nodes(struct job_watch *watch, const Muster__V1__Job *job)
{
    struct job_news *news = &watch->news;
    const Muster__V1__Cause *departure = job->group_failure;
    if (job->first_cause == NULL)
        TEXT_COPY(watch->live_run, job->run_id);
    /* Under a chosen id, a failed run may be that of an earlier launch. */
    const bool is_this_launch = watch->launch->is_private ||
                                !settings_has(&watch->launch->settings, SETTING_NODE_ID) ||
                                strcmp(watch->live_run, job->run_id) == 0;
    bool is_ours = job->next_page_token[0] != '\0';
    news->silent_local_rank = -1;
    news->deserter_local_rank =
        departure != NULL && departure->reason == MUSTER_REASON_PEER_FINISHED
            ? local_rank_of(watch, departure->node_id)
            : -1;
    for (size_t i = 0; i < job->n_nodes; i++) {
        const Muster__V1__Node *node = job->nodes[i];
        const int local = local_rank_of(watch, node->node_id);
        if (local < 0)
            continue;
        is_ours = true;
        news->ranks[local] = node->rank;
        if (local == news->deserter_local_rank &&
            node->state == MUSTER__V1__NODE_STATE__NODE_STATE_FINISHED)
            news->deserter_local_rank = -1;
        if (is_this_launch && node->state == MUSTER__V1__NODE_STATE__NODE_STATE_LOST &&
            job->settings != NULL && node->silent_ms >= job->settings->node_timeout_ms)
            news->silent_local_rank = local;
    }
    const Muster__V1__Cause *cause = is_ours ? job->first_cause : NULL;
    TEXT_COPY(news->first_cause, cause != NULL ? cause->message : "");
    news->first_cause_local_rank = cause != NULL ? local_rank_of(watch, cause->node_id) : -1;
}

static void on_job(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__Job *job = (const void *)message;
    struct job_watch *watch = context;
    read_nodes(watch, job);
    memset(watch->news.is_awaited, 0, (size_t)watch->launch->count * sizeof(bool));

    char wait[sizeof watch->said] = "";
    if (job->forming_message[0] != '\0')
        text_append(wait, sizeof wait, "waiting for job \"%s\" to form: %s", job->job,
                    job->forming_message);
    if (job->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING)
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
    if (watch->done != NULL) {
        watch->done(watch->context);
        return;
    }
    /* A job that is not found has no node yet, and so nobody who waits. */
    char wait[sizeof watch->said] = "";
    if (error != NULL && error->status != MUSTER_NOT_FOUND)
        text_append(wait, sizeof wait, "waiting for the scheduler: %s", error->message);
    if (error != NULL)
        mention(watch, wait);
    loop_after(watch->timer, watch->poll_ms);
    watch->changed(watch->context);
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct job_watch *watch = context;
    Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
    request.job = (char *)settings_text(&watch->launch->settings, SETTING_JOB);
    const struct rpc_request_options options = {
        clock_now_ms() + (watch->done != NULL ? ANSWER_MS : SLOW_MS), .received = on_job,
        .done = on_answered, .context = watch};
    watch->request = rpc_request_start(watch->channel, &method_list_nodes, &request.base, &options);
    if (watch->request == NULL)
        on_answered(watch, NULL);
}

static muster_status set_up(struct job_watch *watch, struct event_base *loop, struct launch *launch,
                            muster_error *error)
{
    struct rpc_channel_options options;
    char job[LIMIT_NAME_BYTES + 1];
    muster_status status = target_from_settings(&launch->settings, &options, error);
    watch->tls = options.tls;
    if (status == MUSTER_OK)
        status = target_choose_job(&launch->settings, watch->tls, job, error);
    if (status == MUSTER_OK)
        status = settings_set(&launch->settings, SETTING_JOB, SOURCE_OPTION, "--job", job, error);
    if (status != MUSTER_OK)
        return status;

    watch->channel = rpc_channel_new(loop, &options);
    watch->timer = evtimer_new(loop, on_timer, watch);
    watch->news = (struct job_news){calloc((size_t)launch->count, sizeof(int)), "", -1, -1, -1,
                                    calloc((size_t)launch->count, sizeof(bool))};
    if (watch->channel == NULL || watch->timer == NULL || watch->news.ranks == NULL ||
        watch->news.is_awaited == NULL)
        return error_no_memory(error);
    for (int local = 0; local < launch->count; local++)
        watch->news.ranks[local] = launch->is_private ? local : -1;
    loop_after(watch->timer, FORMING_POLL_MS / 2);
    return MUSTER_OK;
}

muster_status job_watch_new(struct event_base *loop, struct launch *launch, struct relay *relay,
                            void (*changed)(void *context), void *context, struct job_watch **out,
                            muster_error *error)
{
    struct job_watch *watch = malloc(sizeof *watch);
    if (watch == NULL)
        return error_no_memory(error);
    *watch = (struct job_watch){.launch = launch,
                                .relay = relay,
                                .poll_ms = FORMING_POLL_MS,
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
    SSL_CTX_free(watch->tls);
    free(watch->news.ranks);
    free(watch->news.is_awaited);
    free(watch);
}

void job_watch_conclude(struct job_watch *watch, void (*done)(void *context))
{
    rpc_request_cancel(watch->request);
    watch->request = NULL;
    watch->done = done;
    event_del(watch->timer);
    loop_soon(watch->timer);
}

const struct job_news *job_watch_news(const struct job_watch *watch)
{
    return &watch->news;
}
