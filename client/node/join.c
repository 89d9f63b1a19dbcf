#include "client/node/join.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/endpoint/own_address.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/node_clock.h"
#include "client/node/retry_queue.h"
#include "client/node/scheduler_call.h"
#include "client/node/session_setup.h"
#include "client/process/cores.h"
#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/net/address.h"
#include "common/net/tls.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"
#include "common/rpc/message.h"

enum {
    ID_SUFFIX_DIGITS = 8
};

/* What the joining thread and the control thread pass to each other. */
struct joining {
    muster_node *node;
    struct rpc_channel_options target;
    struct address local_address;
    int listener;
    struct address_text advertised;
    char incarnation[TOKEN_DIGITS + 1];
    int64_t deadline_ms; /* On the node's clock, node_clock_ms. */
    uint64_t prior_events;
    bool is_forming;
    bool has_step_worked;
};

static muster_status run_step(struct joining *joining, void (*step)(void *), muster_error *error)
{
    control_run(joining->node->control, step, joining);
    return joining->has_step_worked ? MUSTER_OK : error_no_memory(error);
}

static void open_channel(void *context)
{
    struct joining *joining = context;
    muster_node *node = joining->node;
    node->loop.channel = rpc_channel_new(control_loop(node->control), &joining->target);
    if (node->loop.channel != NULL)
        node->loop.retries = retry_queue_new(control_loop(node->control), node->loop.channel);
    joining->has_step_worked = node->loop.retries != NULL;
}

static void read_local_address(void *context)
{
    struct joining *joining = context;
    joining->local_address = *rpc_channel_local_address(joining->node->loop.channel);
}

static void open_port(void *context)
{
    struct joining *joining = context;
    joining->has_step_worked = joining->node->port_ops->open(joining->node, joining->listener);
}

static void open_session(void *context)
{
    struct joining *joining = context;
    joining->node->loop.session =
        session_new(joining->node, joining->prior_events, joining->is_forming);
    joining->has_step_worked = joining->node->loop.session != NULL;
}

static muster_status prepare(struct joining *joining, muster_error *error)
{
    muster_node *node = joining->node;
    const struct settings *settings = &node->settings;
    const struct host_name host = own_host_name();
    if (!random_hex(joining->incarnation, TOKEN_DIGITS))
        return tls_library_error(error, "make an incarnation");
    TEXT_COPY(node->id, settings_text(settings, SETTING_NODE_ID));
    if (node->id[0] == '\0')
        text_append(node->id, sizeof node->id, "%s-%d-%.*s", host.text, getpid(), ID_SUFFIX_DIGITS,
                    joining->incarnation);
    node->quota_cores = cores_quota("");

    muster_status status = tls_context_pinned(&node->peer_tls, node->fingerprint, error);
    if (status == MUSTER_OK)
        status = control_new(&node->control, error);
    return status == MUSTER_OK ? run_step(joining, open_channel, error) : status;
}

static muster_status reach_scheduler(struct joining *joining, muster_error *error)
{
    muster_node *node = joining->node;
    const int64_t timeout_ms = MIN(settings_number(&node->settings, SETTING_SCHEDULER_TIMEOUT),
                                   settings_number(&node->settings, SETTING_JOIN_TIMEOUT));
    const muster_status status =
        node_call(node, NULL, NULL, clock_now_ms() + timeout_ms, NULL, NULL, error);
    if (status == MUSTER_DEADLINE_EXCEEDED && error != NULL) {
        error->reason = MUSTER_REASON_SCHEDULER_LOST;
        error_prepend(error, "no scheduler answered for %s", text_duration(timeout_ms).text);
    }
    if (status == MUSTER_OK)
        control_run(node->control, read_local_address, joining);
    return status;
}

static muster_status ask_for_job(muster_node *node, muster_error *error)
{
    const Muster__V1__DescribeSchedulerRequest request =
        MUSTER__V1__DESCRIBE_SCHEDULER_REQUEST__INIT;
    struct arena arena = MESSAGE_ARENA_INIT;
    const void *response;
    muster_status status = node_call(node, &method_describe_scheduler, &request.base,
                                     node_scheduler_deadline_ms(node), &arena, &response, error);
    if (status == MUSTER_OK) {
        const Muster__V1__DescribeSchedulerResponse *description = response;
        status = scheduler_endpoint_choose_job(&node->settings, description->caller_job, node->job,
                                               error);
    }
    arena_fini(&arena);
    return status;
}

static muster_status listen_for_peers(struct joining *joining, muster_error *error)
{
    muster_node *node = joining->node;
    struct own_address own;
    const muster_status status = own_address_listen(&node->settings, &joining->local_address,
                                                    &joining->listener, &own, error);
    if (status != MUSTER_OK)
        return status;
    node->inbound = own.inbound;
    joining->advertised = address_format(&own.advertised);
    return run_step(joining, open_port, error);
}

static muster_status take_lease(muster_node *node, const Muster__V1__RegisterResponse *response,
                                muster_error *error)
{
    if (response->settings == NULL || response->heartbeat_ms <= 0 ||
        !TEXT_COPY(node->lease, response->lease))
        return error_set(error, MUSTER_INTERNAL,
                         "the scheduler's answer to Register is incomplete");
    node->heartbeat_ms = response->heartbeat_ms;
    node->node_timeout_ms = response->settings->node_timeout_ms;
    node->on_failure = (int32_t)response->settings->on_failure;
    node->transport = (int32_t)response->settings->transport;
    /* Not even the scheduler can turn encryption off for a node that did not ask. */
    if (node->transport == MUSTER_TRANSPORT_PLAINTEXT &&
        settings_number(&node->settings, SETTING_TRANSPORT) != MUSTER_TRANSPORT_PLAINTEXT)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "the job's transport is plaintext, which this node did not ask for");
    return MUSTER_OK;
}

static char *launcher_variable(const char *variable)
{
    char *word = getenv(variable);
    return word != NULL && text_check_name("", word, LIMIT_NAME_BYTES, NULL) == MUSTER_OK ? word
                                                                                          : "";
}

static muster_status register_node(struct joining *joining, muster_error *error)
{
    muster_node *node = joining->node;
    struct core_mask cores = core_mask_own();
    char *features[] = {FEATURE_PROBE, FEATURE_MEMBER_TREE, FEATURE_PEER_SIGNAL,
                        FEATURE_LONG_TRANSFERS};
    Muster__V1__RegisterRequest request = MUSTER__V1__REGISTER_REQUEST__INIT;
    scheduler_endpoint_fill_registration(&node->settings, &request);
    request.job = node->job;
    request.node_id = node->id;
    request.incarnation = joining->incarnation;
    request.locality = node->locality;
    request.address = joining->advertised.text;
    request.inbound = node->inbound;
    request.fingerprint = node->fingerprint;
    request.cpu_mask = (ProtobufCBinaryData){cores.size, cores.bytes};
    request.pid = getpid();
    request.version = MUSTER_VERSION_TEXT;
    request.launcher_id = launcher_variable(LAUNCHER_ID_VARIABLE);
    request.restarted_run = launcher_variable(RESTARTED_RUN_VARIABLE);
    request.features = features;
    request.n_features = COUNT_OF(features);

    struct arena arena = MESSAGE_ARENA_INIT;
    const void *response;
    const int64_t left_ms = joining->deadline_ms - node_clock_ms(node);
    muster_status status = node_call(node, &method_register, &request.base,
                                     clock_now_ms() + left_ms, &arena, &response, error);
    if (status == MUSTER_OK) {
        const Muster__V1__RegisterResponse *answer = response;
        joining->prior_events = answer->last_sequence;
        joining->is_forming = answer->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
        status = take_lease(node, response, error);
    }
    arena_fini(&arena);
    return status == MUSTER_OK ? run_step(joining, open_session, error) : status;
}

static muster_status await_rank(muster_node *node, muster_error *error)
{
    /* The scheduler enforces the join timeout, and says who was missing. The waits here run out
     * only if the scheduler is gone, or if this node is a spare. */
    const int64_t timeout_ms = settings_number(&node->settings, SETTING_JOIN_TIMEOUT);
    muster_status status =
        node_await(node, &node->shared.is_placed, clock_now_ms() + timeout_ms, error);
    if (status == MUSTER_OK && !node->shared.is_spare)
        status =
            node_await(node, &node->shared.is_placed, clock_now_ms() + LIMIT_VERDICT_MS, error);
    if (node->shared.is_removed)
        return error_copy(error, &node->shared.removal);
    if (status != MUSTER_OK || node->shared.is_placed)
        return status;
    if (node->shared.is_spare)
        return error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                           "node %s is a spare, and no rank came free in %s (MUSTER_JOIN_TIMEOUT)",
                           node->id, text_duration(timeout_ms).text);
    return error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                       "the job did not form in %s, and the scheduler does not answer",
                       text_duration(timeout_ms).text);
}

muster_status node_join_scheduler(muster_node *node, muster_error *error)
{
    struct joining joining = {.node = node,
                              .deadline_ms =
                                  node_clock_ms(node) +
                                  settings_number(&node->settings, SETTING_JOIN_TIMEOUT)};
    muster_status status =
        scheduler_endpoint_from_settings(&node->settings, &joining.target, error);
    node->credentials = joining.target.credentials;
    const bool asks_for_job =
        scheduler_endpoint_must_ask_for_job(&node->settings, node->credentials);
    if (status == MUSTER_OK && !asks_for_job)
        status = scheduler_endpoint_choose_job(
            &node->settings, node->credentials != NULL ? node->credentials->own.job : "", node->job,
            error);
    if (status == MUSTER_OK)
        status = own_address_check(&node->settings, error);
    if (status != MUSTER_OK)
        return status;

    status = prepare(&joining, error);
    if (status == MUSTER_OK)
        status = reach_scheduler(&joining, error);
    if (status == MUSTER_OK && asks_for_job)
        status = ask_for_job(node, error);
    if (status == MUSTER_OK)
        status = listen_for_peers(&joining, error);
    if (status == MUSTER_OK)
        status = register_node(&joining, error);
    if (status == MUSTER_OK)
        status = await_rank(node, error);
    if (status != MUSTER_OK && node->job[0] == '\0')
        return error_wrap(error, status, "join a job");
    return status == MUSTER_OK ? status : error_wrap(error, status, "join job \"%s\"", node->job);
}
