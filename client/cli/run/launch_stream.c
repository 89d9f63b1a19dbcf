#include "client/cli/run/launch_stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/endpoint/own_address.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/clock.h"
#include "common/base/stopwatch.h"
#include "common/base/text.h"
#include "common/net/backoff.h"

enum {
    WAITING_TICK_MS = 100,
    PLACED_TICK_MS = 5000,
    SLOW_MS = 2000,    /* How long a wait lasts before it is mentioned. */
    REPEAT_MS = 30000, /* How long before it is mentioned again unchanged. */
};

struct launch_stream {
    struct launch *launch;
    struct rpc_channel *channel;
    struct launch_stream_callbacks callbacks;
    struct rpc_request *request;
    struct event *tick;
    struct event *retry;
    struct backoff backoff;
    struct address own_master; /* The host is empty until the scheduler has been reached. */
    bool is_placed;
    bool is_suspended;
    bool is_detached;

    /* Runs until the launcher is placed. The three times below are readings of it. */
    struct stopwatch stopwatch;
    int64_t waited_ms;
    int64_t heard_ms;
    int64_t said_ms;
    char why_waiting[640];
    char said[640];
    muster_error last_error;
};

static void give_up(struct launch_stream *stream, const muster_error *error)
{
    launch_stream_detach(stream);
    stream->callbacks.placed(stream->callbacks.context, error);
}

/* Takes MASTER_ADDR and MASTER_PORT from the placement. If rank 0's host reaches the scheduler by
 * loopback, it offers a loopback address. Any other host then uses the scheduler's address
 * instead. */
static void take_master(const struct launch_stream *stream, const Muster__V1__Placement *from)
{
    const struct launch *launch = stream->launch;
    struct placement *placement = launch->placement;
    struct address scheduler;
    const bool is_schedulers_host =
        address_is_loopback(from->master_address) && from->ranks[0] != 0 &&
        !address_is_loopback(rpc_channel_local_address(stream->channel)->host) &&
        address_parse(settings_text(&launch->settings, SETTING_SCHEDULER), ADDRESS_DIAL, &scheduler,
                      NULL) == MUSTER_OK;
    if (launch->master_address == NULL)
        TEXT_COPY(placement->master_address,
                  is_schedulers_host ? scheduler.host : from->master_address);
    if (launch->master_port == 0)
        placement->master_port = from->master_port;
}

/* Records the attempt that the scheduler has placed us in. With a range of hosts, it also sets the
 * job's size to the one that the scheduler has settled on, which the processes then state when they
 * register. */
static muster_status take_attempt(struct launch *launch, const Muster__V1__Placement *from,
                                  muster_error *error)
{
    if (!launch->runs_attempts)
        return MUSTER_OK;
    if (from->attempt == NULL)
        return error_set(error, MUSTER_UNIMPLEMENTED,
                         "the scheduler at %s is of an older release, which cannot restart hosts "
                         "together for --max-restarts or --nnodes MIN:MAX; upgrade it first",
                         settings_text(&launch->settings, SETTING_SCHEDULER));
    TEXT_COPY(launch->attempt->id, from->attempt->id);
    launch->attempt->number = from->attempt->number;
    launch->attempt->launcher_count = from->attempt->launcher_count;
    char size[16] = "";
    text_append(size, sizeof size, "%d", from->world_size);
    return launch->least_processes > 0 ? settings_set(&launch->settings, SETTING_WORKERS,
                                                      SOURCE_OPTION, "--nnodes", size, error)
                                       : MUSTER_OK;
}

static void take_placement(struct launch_stream *stream, const Muster__V1__LaunchResponse *response)
{
    struct launch *launch = stream->launch;
    const Muster__V1__Placement *from = response->placement;
    muster_error error;
    if (from->n_ranks != (size_t)launch->count) {
        error_set(&error, MUSTER_INTERNAL, "the scheduler gave %zu ranks for %d processes",
                  from->n_ranks, launch->count);
        give_up(stream, &error);
        return;
    }
    if (settings_set(&launch->settings, SETTING_JOB, SOURCE_OPTION, "--job", response->job,
                     &error) != MUSTER_OK ||
        take_attempt(launch, from, &error) != MUSTER_OK) {
        give_up(stream, &error);
        return;
    }
    for (int local = 0; local < launch->count; local++)
        launch->placement->ranks[local] = from->ranks[local];
    launch->placement->world_size = from->world_size;
    launch->placement->group_rank = from->group_rank;
    launch->placement->group_world_size = from->group_world_size;
    take_master(stream, from);
    stream->is_placed = true;
    stream->callbacks.placed(stream->callbacks.context, NULL);
}

static void on_response(void *context, const ProtobufCMessage *message)
{
    const Muster__V1__LaunchResponse *response = (const void *)message;
    struct launch_stream *stream = context;
    if (stream->is_detached)
        return;
    stream->backoff = (struct backoff){0};
    stream->heard_ms = stream->waited_ms;
    stream->last_error.status = MUSTER_OK;
    if (response->failure != NULL) {
        stream->callbacks.failed(stream->callbacks.context, response->failure);
    } else if (response->has_succeeded) {
        stream->callbacks.succeeded(stream->callbacks.context);
    } else if (response->placement != NULL && stream->is_placed) {
        stream->callbacks.reopened(stream->callbacks.context);
    } else if (response->placement != NULL) {
        take_placement(stream, response);
    } else {
        stream->why_waiting[0] = '\0';
        text_append(stream->why_waiting, sizeof stream->why_waiting,
                    "waiting for job \"%s\" to form: %s", response->job, response->waiting_message);
    }
}

static void explain_refusal(const struct launch_stream *stream, muster_error *error)
{
    const struct settings *settings = &stream->launch->settings;
    char job[LIMIT_NAME_BYTES + 1];
    if (error->status == MUSTER_UNIMPLEMENTED)
        error_set(error, MUSTER_UNIMPLEMENTED,
                  "the scheduler at %s is of an older release, which cannot give ranks to a "
                  "launcher; upgrade it first",
                  settings_text(settings, SETTING_SCHEDULER));
    else if (settings_has(settings, SETTING_JOB))
        error_prepend(error, "join job \"%s\"", settings_text(settings, SETTING_JOB));
    else if (error->status == MUSTER_INVALID_ARGUMENT && strstr(error->message, "job is") != NULL)
        scheduler_endpoint_choose_job(settings, "", job, error);
}

static void on_done(void *context, const muster_error *error)
{
    struct launch_stream *stream = context;
    stream->request = NULL;
    if (stream->is_detached)
        return;
    const bool is_passing = error == NULL || error->status == MUSTER_UNAVAILABLE;
    if (!is_passing && !stream->is_placed) {
        muster_error start_failure = *error;
        explain_refusal(stream, &start_failure);
        give_up(stream, &start_failure);
        return;
    }
    if (error != NULL) {
        stream->last_error = *error;
        stream->why_waiting[0] = '\0';
        text_append(stream->why_waiting, sizeof stream->why_waiting,
                    "waiting for the scheduler: %s", error->message);
    }
    loop_after(stream->retry, is_passing ? backoff_next_ms(&stream->backoff) : PLACED_TICK_MS);
}

static void start_request(struct launch_stream *stream, const ProtobufCMessage *message,
                          void (*done)(void *context, const muster_error *error))
{
    const struct rpc_request_options options = {
        .deadline_ms = DEADLINE_NEVER, .received = on_response, .done = done, .context = stream};
    stream->request = rpc_request_start(stream->channel, message != NULL ? &method_launch : NULL,
                                        message, &options);
    if (stream->request == NULL) {
        muster_error error;
        error_no_memory(&error);
        on_done(stream, &error);
    }
}

static Muster__V1__Placement view_placement(const struct launch *launch)
{
    Muster__V1__Placement view = MUSTER__V1__PLACEMENT__INIT;
    view.ranks = launch->placement->ranks;
    view.n_ranks = (size_t)launch->count;
    view.world_size = launch->placement->world_size;
    view.group_rank = launch->placement->group_rank;
    view.group_world_size = launch->placement->group_world_size;
    view.master_address = launch->placement->master_address;
    view.master_port = launch->placement->master_port;
    return view;
}

static void open_stream(struct launch_stream *stream)
{
    struct launch *launch = stream->launch;
    const struct settings *settings = &launch->settings;
    struct host_name host = own_host_name();
    Muster__V1__RegisterRequest registration = MUSTER__V1__REGISTER_REQUEST__INIT;
    scheduler_endpoint_fill_registration(settings, &registration);
    /* Ignore MUSTER_RANK, which the launched processes do not inherit either. */
    registration.requested_rank_case = MUSTER__V1__REGISTER_REQUEST__REQUESTED_RANK__NOT_SET;
    registration.job = (char *)settings_text(settings, SETTING_JOB);
    registration.node_id = launch->id;
    registration.launcher_id = launch->nonce;
    registration.locality = settings_has(settings, SETTING_LOCALITY)
                                ? (char *)settings_text(settings, SETTING_LOCALITY)
                                : host.text;

    Muster__V1__Placement placement = view_placement(launch);
    Muster__V1__LaunchRequest request = MUSTER__V1__LAUNCH_REQUEST__INIT;
    request.registration = &registration;
    request.process_count = launch->count;
    request.host_number = launch->host_number;
    if (launch->host_number >= 0)
        request.stated_host_number_case =
            MUSTER__V1__LAUNCH_REQUEST__STATED_HOST_NUMBER_HOST_NUMBER;
    request.master_address = stream->own_master.host;
    request.master_port = stream->own_master.port;
    request.placement = stream->is_placed ? &placement : NULL;

    Muster__V1__Attempt attempt = MUSTER__V1__ATTEMPT__INIT;
    attempt.id = launch->attempt->id;
    attempt.number = launch->attempt->number;
    attempt.launcher_count = launch->attempt->launcher_count;
    Muster__V1__RestartTerms terms = MUSTER__V1__RESTART_TERMS__INIT;
    terms.max_restarts = launch->max_restarts;
    terms.number = launch->attempt->number;
    terms.previous_id = launch->attempt->previous_id;
    terms.least_processes = launch->least_processes;
    placement.attempt = launch->runs_attempts ? &attempt : NULL;
    request.restart_terms = launch->runs_attempts ? &terms : NULL;
    start_request(stream, &request.base, on_done);
}

/* Called once the channel has a connection. It chooses the address that this host offers as
 * MASTER_ADDR, which is that connection's local address unless the settings name one, and opens the
 * stream. */
static void on_connected(void *context, const muster_error *error)
{
    struct launch_stream *stream = context;
    const struct launch *launch = stream->launch;
    if (error != NULL || stream->is_detached) {
        on_done(stream, error);
        return;
    }
    stream->request = NULL;
    muster_error problem;
    if (launch->master_address != NULL) {
        TEXT_COPY(stream->own_master.host, launch->master_address);
    } else if (own_address_choose_host(&launch->settings,
                                       rpc_channel_local_address(stream->channel),
                                       &stream->own_master, &problem) != MUSTER_OK) {
        give_up(stream, &problem);
        return;
    }
    open_stream(stream);
}

static void on_retry(int fd UNUSED, short events UNUSED, void *context)
{
    struct launch_stream *stream = context;
    if (stream->own_master.host[0] == '\0')
        start_request(stream, NULL, on_connected);
    else
        open_stream(stream);
}

/* Says why the launcher is waiting. It writes to standard error directly, since the thread that
 * copies the ranks' output has not started yet. */
static void mention_wait(struct launch_stream *stream)
{
    const int64_t pause_ms = strcmp(stream->why_waiting, stream->said) == 0 ? REPEAT_MS : SLOW_MS;
    if (stream->waited_ms - stream->said_ms < pause_ms)
        return;
    char shown[sizeof stream->why_waiting];
    text_escape(shown, sizeof shown, stream->why_waiting);
    fprintf(stderr, "muster run: %s\n", shown);
    TEXT_COPY(stream->said, stream->why_waiting);
    stream->said_ms = stream->waited_ms;
}

/* Enforces the join timeout while the scheduler is out of reach. Otherwise the scheduler enforces
 * it, and says who was missing. */
static void watch_wait(struct launch_stream *stream)
{
    const struct settings *settings = &stream->launch->settings;
    const int64_t timeout_ms = MIN(settings_number(settings, SETTING_SCHEDULER_TIMEOUT),
                                   settings_number(settings, SETTING_JOIN_TIMEOUT));
    /* An open stream brings a message only once a second, so allow some slack. */
    const int64_t slack_ms = stream->last_error.status == MUSTER_OK ? SLOW_MS : 0;
    stream->waited_ms =
        stopwatch_read_ns(&stream->stopwatch, clock_now_ns(), stream->is_suspended) / 1000000;
    if (stream->waited_ms - stream->heard_ms < timeout_ms + slack_ms) {
        mention_wait(stream);
        return;
    }
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_SCHEDULER_LOST, -1,
                "no scheduler answered for %s: %s", text_duration(timeout_ms).text,
                stream->last_error.status != MUSTER_OK
                    ? stream->last_error.message
                    : settings_text(settings, SETTING_SCHEDULER));
    give_up(stream, &error);
}

static void on_tick(int fd UNUSED, short events UNUSED, void *context)
{
    struct launch_stream *stream = context;
    loop_after(stream->tick, stream->is_placed ? PLACED_TICK_MS : WAITING_TICK_MS);
    /* After a certificate is renewed, the channel has a new connection. Open a new stream there;
     * the scheduler then ends the old one. */
    if (rpc_request_is_left_behind(stream->request)) {
        rpc_request_disown(stream->request);
        on_retry(-1, 0, stream);
    }
    if (!stream->is_placed && !stream->is_detached)
        watch_wait(stream);
}

struct launch_stream *launch_stream_new(struct event_base *loop, struct rpc_channel *channel,
                                        struct launch *launch,
                                        const struct launch_stream_callbacks *callbacks)
{
    struct launch_stream *stream = malloc(sizeof *stream);
    if (stream == NULL)
        return NULL;
    *stream = (struct launch_stream){
        .launch = launch,
        .channel = channel,
        .callbacks = *callbacks,
        .tick = evtimer_new(loop, on_tick, stream),
        .retry = evtimer_new(loop, on_retry, stream),
        .own_master.port = launch->placement->master_port,
        .stopwatch = stopwatch_start(clock_now_ns()),
        .why_waiting = "waiting for the scheduler",
    };
    if (stream->tick == NULL || stream->retry == NULL) {
        launch_stream_free(stream);
        return NULL;
    }
    loop_soon(stream->retry);
    loop_after(stream->tick, WAITING_TICK_MS);
    return stream;
}

void launch_stream_set_suspended(struct launch_stream *stream, bool is_suspended)
{
    if (stream != NULL)
        stream->is_suspended = is_suspended;
}

void launch_stream_detach(struct launch_stream *stream)
{
    if (stream == NULL)
        return;
    stream->is_detached = true;
    event_del(stream->tick);
    event_del(stream->retry);
}

void launch_stream_free(struct launch_stream *stream)
{
    if (stream == NULL)
        return;
    rpc_request_cancel(stream->request);
    loop_event_free(stream->tick);
    loop_event_free(stream->retry);
    free(stream);
}
