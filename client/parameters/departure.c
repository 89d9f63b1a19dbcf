#include "client/parameters/departure.h"

#include <muster/comm.h>
#include <muster/job.h>
#include <muster/kv.h>
#include <muster/node.h>

#include "client/node/service_call.h"
#include "client/parameters/handle_state.h"
#include "client/parameters/links.h"
#include "client/parameters/public_call.h"
#include "client/parameters/round.h"
#include "common/base/text.h"
#include "common/protocol/parameters/parameter_wire.h"

/* Sets a key that servers which are away now can read later. It waits only briefly if the scheduler
 * is unreachable. */
static muster_status set_key(muster_parameters *parameters, struct parameter_key key)
{
    struct service_call call;
    service_call_init(&call, parameters->node, NULL);
    Muster__V1__SetValueRequest request = MUSTER__V1__SET_VALUE_REQUEST__INIT;
    request.lease = (char *)parameters->facts.lease;
    request.key = key.text;
    request.request_id = call.request_id;
    service_call_make(&call, &method_set_value, &request.base, LIMIT_REPORT_MS);
    return service_call_fini(&call, "", NULL);
}

static muster_status say_goodbye(muster_parameters *parameters)
{
    EACH_CHANNEL (channel, parameters) {
        if (channel->pair != NULL)
            channel_ask(channel, KIND(GOODBYE));
    }
    return round_run(parameters, NULL);
}

/* Returns the rank of a server that writes checkpoints, received no goodbye, and did not stop
 * cleanly; or -1 if there is none. */
static int32_t find_dead_server(muster_parameters *parameters)
{
    EACH_CHANNEL (channel, parameters) {
        if (channel->pair == NULL && channel->has_state &&
            muster_kv_get(parameters->node, parameter_stored_key(channel->server_id).text, 0, NULL,
                          NULL) == MUSTER_NOT_FOUND)
            return (int32_t)(channel - parameters->channels);
    }
    return -1;
}

struct departure_check {
    muster_node *node;
    bool have_all_gone;
};

static void check_worker_has_gone(const muster_colleague *colleague, void *context)
{
    struct departure_check *check = context;
    if (check->have_all_gone && colleague->role == MUSTER_ROLE_WORKER)
        check->have_all_gone =
            muster_kv_get(check->node, parameter_gone_key(colleague->node_id).text, 0, NULL,
                          NULL) == MUSTER_OK;
}

static bool have_all_workers_gone(muster_node *node)
{
    struct departure_check check = {node, true};
    return muster_node_list_colleagues(node, check_worker_has_gone, &check, NULL) == MUSTER_OK &&
           check.have_all_gone;
}

static bool has_unconfirmed_pushes(muster_node *node)
{
    muster_keys *keys = NULL;
    const bool has_any =
        muster_kv_list(node, PARAMETER_UNCONFIRMED_PREFIX, &keys, NULL) == MUSTER_OK &&
        keys->count > 0;
    muster_keys_free(keys);
    return has_any;
}

/* Reconnects once, and says goodbye again. If the servers are all back, their answers to the hello
 * say for sure whether steps were lost. This does not wait for a server that is still away. */
static muster_status reconnect_and_say_goodbye(muster_parameters *parameters)
{
    /* Servers close a link after a goodbye, so all links must be made again. */
    EACH_CHANNEL (channel, parameters) {
        muster_comm_free(channel->pair);
        channel->pair = NULL;
    }
    muster_error error;
    const muster_status status = links_open(parameters, &error);
    if (status == MUSTER_OK)
        say_goodbye(parameters);
    return status;
}

static void fail_job_if_steps_are_lost(muster_parameters *parameters, int32_t dead)
{
    char message[160] = "";
    const muster_status status = dead >= 0 ? reconnect_and_say_goodbye(parameters) : MUSTER_OK;
    if (status == MUSTER_OK && parameters->data_loss.is_unreported)
        text_append(message, sizeof message,
                    "the parameters' last steps are lost: server %d went back to a checkpoint",
                    parameters->data_loss.server);
    else if (status == MUSTER_UNAVAILABLE)
        text_append(
            message, sizeof message,
            "the parameters' last steps may be lost: server %d died before it had stored them",
            dead);
    if (message[0] != '\0')
        muster_node_abort(parameters->node, message, NULL);
}

void departure_announce(muster_parameters *parameters)
{
    muster_node *node = parameters->node;
    const Muster__V1__ParameterHello *hello = &parameters->hello;
    /* Without the "gone" key, servers that start later would wait one step timeout for this
     * worker. */
    const bool is_marked =
        parameters->connect_requests > 0 && handle_begin(parameters, NULL) == MUSTER_OK &&
        set_key(parameters, parameter_gone_key(parameters->facts.id)) == MUSTER_OK;
    if (say_goodbye(parameters) == MUSTER_CANCELLED || !is_marked)
        return;
    const int32_t dead = find_dead_server(parameters);
    if (dead < 0 && !parameters->data_loss.is_unreported)
        return;
    const bool is_in_doubt = dead >= 0 && parameters->has_unsaved_pushes;
    if (is_in_doubt && hello->is_asynchronous)
        set_key(parameters, parameter_unconfirmed_key((struct push_range){
                                hello->session, hello->first_step, hello->sure_step}));
    if (have_all_workers_gone(node)) {
        if (is_in_doubt || has_unconfirmed_pushes(node))
            fail_job_if_steps_are_lost(parameters, dead);
    } else if (is_in_doubt && hello->is_asynchronous) {
        /* A server that is already back has not read the key, so tell it directly. */
        reconnect_and_say_goodbye(parameters);
    }
}

void departure_finish_with_handle(void *context)
{
    muster_parameters *parameters = context;
    departure_announce(parameters);
    departure_finish_without_handle(parameters->node);
}

void departure_finish_without_handle(void *context)
{
    muster_node *node = context;
    muster_keys *keys = NULL;
    muster_value *cause = NULL;
    if (muster_kv_list(node, PARAMETER_UNSTORED_PREFIX, &keys, NULL) == MUSTER_OK &&
        keys->count > 0 && have_all_workers_gone(node) &&
        muster_kv_get(node, keys->keys[0], 0, &cause, NULL) == MUSTER_OK) {
        muster_error failure;
        error_set(&failure, MUSTER_DATA_LOSS, "the parameters' last steps are not stored: %s",
                  (const char *)cause->data);
        muster_node_abort(node, failure.message, NULL);
    }
    muster_value_free(cause);
    muster_keys_free(keys);
}
