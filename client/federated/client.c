/* The public muster_client functions: making a client, fetching models, and sending updates. */
#include <muster/federated.h>

#include <inttypes.h>
#include <stdlib.h>

#include "client/federated/participation.h"
#include "client/federated/update_message.h"
#include "common/base/random.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/pki/pem.h"

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000,
    DEFAULT_TURN_TIMEOUT_MS = 24 * 3600 * 1000,
    DEFAULT_MIN_CLIENTS = 3
};

struct muster_client {
    struct failover_client failover;
    /* May be empty under TLS, where the certificate names the client. */
    char name[LIMIT_NAME_BYTES + 1];
    struct participation participation;
};

static muster_status read_settings(const muster_client_options *options, struct settings *settings,
                                   muster_error *error)
{
    const struct {
        enum setting setting;
        const char *origin;
        const char *text;
    } given[] = {
        {SETTING_TLS_DIR, "options.tls_dir", options->tls_dir},
        {SETTING_TLS_CA, "options.tls_ca", options->tls_ca},
        {SETTING_TLS_SERVER_NAME, "options.tls_server_name", options->tls_server_name},
        {SETTING_INSECURE, "options.insecure", options->insecure != 0 ? "1" : NULL},
    };
    settings_init(settings);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(given); i++)
        status = settings_set(settings, given[i].setting, SOURCE_OPTION, given[i].origin,
                              given[i].text, error);
    return status == MUSTER_OK ? settings_read_variables(settings, error) : status;
}

static muster_status read_timeout(const char *name, int64_t given_ms, int64_t default_ms,
                                  int64_t *out_ms, muster_error *error)
{
    *out_ms = given_ms != 0 ? given_ms : default_ms;
    if (given_ms < 0 || given_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.%s is %" PRId64 ": expected 1 to %lld", name, given_ms,
                         LIMIT_DURATION_MS);
    return MUSTER_OK;
}

static muster_status check_least(const char *name, int64_t value, muster_error *error)
{
    if (value == 0 || (value >= 2 && value <= LIMIT_MASKED_CLIENTS))
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "options.%s is %" PRId64 ": expected 2 to %d",
                     name, value, LIMIT_MASKED_CLIENTS);
}

static muster_status read_requirements(muster_client *client, const muster_client_options *options,
                                       muster_error *error)
{
    struct client_requirements *requirements = &client->participation.requirements;
    client->participation.failover = &client->failover;
    client->participation.name = client->name;
    client->participation.clipping.l2_scale = 1;
    *requirements = (struct client_requirements){
        .needs_masking = options->require_secure_aggregation != 0 || options->peers != NULL,
        .least_clients = options->min_clients != 0 ? options->min_clients : DEFAULT_MIN_CLIENTS,
        .least_threshold = options->min_threshold,
    };
    if (check_least("min_clients", options->min_clients, error) != MUSTER_OK ||
        check_least("min_threshold", options->min_threshold, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (options->peers == NULL)
        return MUSTER_OK;
    if (client->failover.target.credentials == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.peers needs TLS: without it, clients have no certificates");
    const muster_status status =
        client_signatures_read_peers(options->peers, &requirements->peers, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "options.peers");
}

static muster_status check_range(const char *name, double value, double least, double most,
                                 muster_error *error)
{
    if (value == 0 || (value >= least && value <= most))
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "options.%s is %g: expected %g to %g", name,
                     value, least, most);
}

static muster_status open_record(muster_client *client, const muster_client_options *options,
                                 muster_error *error)
{
    if (check_range("max_epsilon", options->max_epsilon, 0.001, 1e6, error) != MUSTER_OK ||
        check_range("max_delta", options->max_delta, 1e-18, 0.5, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (options->privacy_record != NULL && options->privacy_record[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "options.privacy_record is empty");
    const struct privacy_options privacy = {
        .path = options->privacy_record,
        .allows_weaker_terms = options->allow_weaker_terms != 0,
        .max_epsilon = options->max_epsilon,
        .max_delta = options->max_delta != 0 ? options->max_delta : 1e-5};
    return privacy_record_init(&client->participation.record, &privacy, &client->failover, error);
}

static muster_status configure(muster_client *client, const muster_client_options *options,
                               muster_error *error)
{
    struct failover_client *failover = &client->failover;
    const char *name = options->name != NULL ? options->name : "";
    struct settings settings;
    if (options->server == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "options.server is missing");
    muster_status status = text_check_name("options.name", name, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = read_settings(options, &settings, error);
    if (status == MUSTER_OK)
        status = failover_client_init(failover, options->server, &settings, error);
    if (status == MUSTER_OK)
        status = read_timeout("timeout_ms", options->timeout_ms, DEFAULT_TIMEOUT_MS,
                              &failover->timeout_ms, error);
    if (status == MUSTER_OK)
        status = read_timeout("turn_timeout_ms", options->turn_timeout_ms, DEFAULT_TURN_TIMEOUT_MS,
                              &failover->turn_timeout_ms, error);
    if (status == MUSTER_OK)
        status = read_requirements(client, options, error);
    if (status == MUSTER_OK)
        status = open_record(client, options, error);
    failover->interruption =
        (struct interruption){options->interrupted, options->interrupted_context};
    if (status != MUSTER_OK || failover->target.credentials != NULL)
        return status;
    TEXT_COPY(client->name, name);
    return name[0] != '\0' || random_hex(client->name, TOKEN_DIGITS)
               ? MUSTER_OK
               : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
}

muster_status muster_client_new(const muster_client_options *options, muster_client **out,
                                muster_error *error)
{
    if (out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_client_new: out is NULL");
    *out = NULL;
    muster_client_options own;
    muster_status status = options_copy(&own, sizeof own, options, "muster_client_options", error);
    if (status != MUSTER_OK)
        return status;
    muster_client *client = calloc(1, sizeof *client);
    status = client != NULL ? configure(client, &own, error) : error_no_memory(error);
    if (status == MUSTER_OK)
        *out = client;
    else
        muster_client_free(client);
    return status;
}

void muster_client_free(muster_client *client)
{
    if (client == NULL)
        return;
    participation_end(&client->participation, PARTICIPATION_NONE);
    pem_certificates_free(client->participation.requirements.peers);
    privacy_record_fini(&client->participation.record);
    failover_client_fini(&client->failover);
    free(client);
}

static muster_status send_call(muster_client *client, const char *what, struct call_attempt *call,
                               muster_error *error)
{
    const muster_status status =
        client != NULL ? failover_client_send(&client->failover, call, error)
                       : error_set(error, MUSTER_INVALID_ARGUMENT, "the client is NULL");
    return status == MUSTER_OK ? status : error_wrap(error, status, "%s", what);
}

static muster_status fetch(muster_client *client, const char *what, struct call_attempt *call,
                           muster_model **out, muster_error *error)
{
    if (out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s: out is NULL", what);
    const muster_status status = send_call(client, what, call, error);
    *out = status == MUSTER_OK ? &call->model_buffer->model : NULL;
    return status;
}

static int64_t choose_hold_ms(const muster_client *client)
{
    return client != NULL ? MIN(client->failover.turn_timeout_ms, LIMIT_HOLD_MS) : 0;
}

muster_status muster_client_start(muster_client *client, muster_model **out, muster_error *error)
{
    Muster__V1__StartRequest request = MUSTER__V1__START_REQUEST__INIT;
    request.client = client != NULL ? client->name : "";
    request.wait_ms = choose_hold_ms(client);
    struct call_attempt call = {.method = &method_start, .request = &request.base};
    muster_status status = fetch(client, "start", &call, out, error);
    if (status != MUSTER_OK || client == NULL || out == NULL)
        return status;
    status = participation_begin(&client->participation, call.model_buffer, error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    model_buffer_free(call.model_buffer);
    *out = NULL;
    return error_wrap(error, status, "start");
}

muster_status muster_client_get_model(muster_client *client, int64_t iteration, muster_model **out,
                                      muster_error *error)
{
    if (iteration < -1 && out != NULL) {
        *out = NULL;
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "get the model: iteration is %" PRId64 ": expected -1 or more", iteration);
    }
    Muster__V1__GetModelRequest request = MUSTER__V1__GET_MODEL_REQUEST__INIT;
    request.wait_ms = choose_hold_ms(client);
    request.iteration = (uint64_t)iteration;
    if (iteration >= 0)
        request.which_case = MUSTER__V1__GET_MODEL_REQUEST__WHICH_ITERATION;
    return fetch(client, "get the model",
                 &(struct call_attempt){.method = &method_get_model, .request = &request.base}, out,
                 error);
}

muster_status muster_client_pull_aggregate(muster_client *client, muster_model **out,
                                           muster_error *error)
{
    Muster__V1__PullAggregateRequest request = MUSTER__V1__PULL_AGGREGATE_REQUEST__INIT;
    request.wait_ms = choose_hold_ms(client);
    return fetch(client, "pull the aggregate",
                 &(struct call_attempt){.method = &method_pull_aggregate, .request = &request.base},
                 out, error);
}

/* Uploads the message, unless `status` says that loading it failed, and then frees it. */
static muster_status upload_message(muster_client *client, const char *what,
                                    struct update_message *message,
                                    const Muster__V1__UploadRequest *head, muster_status status,
                                    muster_error *error)
{
    struct call_attempt call = {.method = &method_upload,
                                .request = &head->base,
                                .layout = &message->layout,
                                .tensors = message->tensors};
    if (head->part_case == MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE && head->update->follows_terms) {
        call.before_sending = participation_spend_privacy;
        call.context = &client->participation;
    }
    if (status == MUSTER_OK)
        status = send_call(client, what, &call, error);
    else
        error_prepend(error, "%s", what);
    update_message_fini(message);
    return status;
}

static muster_status send_update(muster_client *client, uint64_t attempt,
                                 const muster_update *update, bool follows_terms,
                                 muster_error *error)
{
    struct update_message message = {0};
    const muster_status status = update_message_load_update(&message, update, error);
    Muster__V1__UpdateRequest request = MUSTER__V1__UPDATE_REQUEST__INIT;
    request.client = client != NULL ? client->name : "";
    request.attempt = attempt;
    request.samples = update->samples;
    request.metrics = message.metric_list;
    request.n_metrics = update->metric_count;
    request.tensors = message.heads;
    request.n_tensors = message.layout.count;
    request.follows_terms = follows_terms;
    request.noise_id = follows_terms ? client->participation.noise_id : 0;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE;
    head.update = &request;
    return upload_message(client, "update", &message, &head, status, error);
}

static muster_status send_under_terms(muster_client *client, uint64_t attempt, muster_update update,
                                      muster_error *error)
{
    struct participation *participation = &client->participation;
    struct update_message message = {0};
    muster_status status = update_message_load_update(&message, &update, error);
    update.tensors = message.tensors;
    if (status == MUSTER_OK)
        status =
            participation_prepare_update(participation, attempt, &update, &message.layout, error);
    update_message_fini(&message);
    if (status == MUSTER_OK && participation->masker != NULL)
        status = participation_run_secure_rounds(participation, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "update");
    if (participation->state == PARTICIPATION_DELIVERED)
        return MUSTER_OK;

    /* Report 1 sample, since no noise would hide the true number. If the client adds the noise,
     * leave out the metrics too. */
    update.samples = 1;
    update.tensors = participation->base->model.tensors;
    update.tensor_count = participation->base->model.count;
    if (participation->terms.privacy.noise == NOISE_ON_CLIENT)
        update.metric_count = 0;
    status = send_update(client, attempt, &update, true, error);
    if (status == MUSTER_OK)
        participation_end(participation, PARTICIPATION_DELIVERED);
    return status;
}

muster_status muster_client_update(muster_client *client, uint64_t attempt,
                                   const muster_update *update, muster_error *error)
{
    muster_update own;
    const muster_status status = options_copy(&own, sizeof own, update, "muster_update", error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "update");
    return client == NULL || participation_is_plain(&client->participation, attempt)
               ? send_update(client, attempt, &own, false, error)
               : send_under_terms(client, attempt, own, error);
}

muster_status muster_client_get_clipping(const muster_client *client, muster_clipping *out,
                                         muster_error *error)
{
    const muster_status status =
        client != NULL ? RESULT_CHECK(out, muster_clipping, l2_scale, error)
                       : error_set(error, MUSTER_INVALID_ARGUMENT, "the client is NULL");
    if (status != MUSTER_OK)
        return error_wrap(error, status, "muster_client_get_clipping");
    result_give(out, &client->participation.clipping, sizeof client->participation.clipping);
    return MUSTER_OK;
}

muster_status muster_client_get_spent_epsilon(const muster_client *client, double *out,
                                              muster_error *error)
{
    if (client == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "muster_client_get_spent_epsilon: the client or out is NULL");
    *out = privacy_record_epsilon(&client->participation.record, &client->participation.terms);
    return MUSTER_OK;
}

muster_status muster_client_push_weights(muster_client *client, uint64_t attempt,
                                         const muster_tensor *tensors, size_t count,
                                         muster_error *error)
{
    struct update_message message = {0};
    const muster_status status =
        update_message_load_tensors(&message, tensors, count, false, error);
    Muster__V1__PushWeightsRequest request = MUSTER__V1__PUSH_WEIGHTS_REQUEST__INIT;
    request.attempt = attempt;
    request.tensors = message.heads;
    request.n_tensors = message.layout.count;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_WEIGHTS;
    head.weights = &request;
    return upload_message(client, "push weights", &message, &head, status, error);
}

muster_status muster_client_push_metrics(muster_client *client, uint64_t attempt,
                                         const muster_metric *metrics, size_t count,
                                         muster_error *error)
{
    struct update_message message;
    if (update_message_load_metrics(&message, metrics, count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "push metrics");
    Muster__V1__PushMetricsRequest request = MUSTER__V1__PUSH_METRICS_REQUEST__INIT;
    request.attempt = attempt;
    request.metrics = message.metric_list;
    request.n_metrics = count;
    return send_call(
        client, "push metrics",
        &(struct call_attempt){.method = &method_push_metrics, .request = &request.base}, error);
}
