#include <muster/federated.h>

#include <inttypes.h>
#include <stdlib.h>

#include "client/federated/cargo.h"
#include "client/federated/pledge.h"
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
    struct courier courier;
    char name[LIMIT_NAME_BYTES + 1]; /* May be empty under TLS. */
    struct pledge pledge;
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

static muster_status read_demands(muster_client *client, const muster_client_options *options,
                                  muster_error *error)
{
    struct demands *demands = &client->pledge.demands;
    client->pledge.courier = &client->courier;
    client->pledge.name = client->name;
    client->pledge.clipping.l2_scale = 1;
    *demands = (struct demands){
        options->require_secure_aggregation != 0 || options->peers != NULL,
        options->min_clients != 0 ? options->min_clients : DEFAULT_MIN_CLIENTS,
        options->min_threshold,
    };
    if (check_least("min_clients", options->min_clients, error) != MUSTER_OK ||
        check_least("min_threshold", options->min_threshold, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (options->peers == NULL)
        return MUSTER_OK;
    if (client->courier.target.credentials == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.peers needs TLS: without it, clients have no certificates");
    const muster_status status = witness_read_peers(options->peers, &demands->peers, error);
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
    return privacy_record_init(&client->pledge.record, &privacy, &client->courier, error);
}

static muster_status configure(muster_client *client, const muster_client_options *options,
                               muster_error *error)
{
    struct courier *courier = &client->courier;
    const char *name = options->name != NULL ? options->name : "";
    struct settings settings;
    if (options->server == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "options.server is missing");
    muster_status status = text_check_name("options.name", name, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK)
        status = read_settings(options, &settings, error);
    if (status == MUSTER_OK)
        status = courier_init(courier, options->server, &settings, error);
    if (status == MUSTER_OK)
        status = read_timeout("timeout_ms", options->timeout_ms, DEFAULT_TIMEOUT_MS,
                              &courier->timeout_ms, error);
    if (status == MUSTER_OK)
        status = read_timeout("turn_timeout_ms", options->turn_timeout_ms, DEFAULT_TURN_TIMEOUT_MS,
                              &courier->turn_timeout_ms, error);
    if (status == MUSTER_OK)
        status = read_demands(client, options, error);
    if (status == MUSTER_OK)
        status = open_record(client, options, error);
    courier->interruption =
        (struct interruption){options->interrupted, options->interrupted_context};
    if (status != MUSTER_OK || courier->target.credentials != NULL)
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
    pledge_end(&client->pledge, PLEDGE_VOID);
    pem_certificates_free(client->pledge.demands.peers);
    privacy_record_fini(&client->pledge.record);
    courier_fini(&client->courier);
    free(client);
}

static muster_status deliver(muster_client *client, const char *what, struct trip *trip,
                             muster_error *error)
{
    const muster_status status =
        client != NULL ? courier_send(&client->courier, trip, error)
                       : error_set(error, MUSTER_INVALID_ARGUMENT, "the client is NULL");
    return status == MUSTER_OK ? status : error_wrap(error, status, "%s", what);
}

static muster_status fetch(muster_client *client, const char *what, struct trip *trip,
                           muster_model **out, muster_error *error)
{
    if (out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s: out is NULL", what);
    const muster_status status = deliver(client, what, trip, error);
    *out = status == MUSTER_OK ? &trip->parcel->model : NULL;
    return status;
}

static int64_t choose_hold_ms(const muster_client *client)
{
    return client != NULL ? MIN(client->courier.turn_timeout_ms, LIMIT_HOLD_MS) : 0;
}

muster_status muster_client_start(muster_client *client, muster_model **out, muster_error *error)
{
    Muster__V1__StartRequest request = MUSTER__V1__START_REQUEST__INIT;
    request.client = client != NULL ? client->name : "";
    request.wait_ms = choose_hold_ms(client);
    struct trip trip = {&method_start, &request.base};
    muster_status status = fetch(client, "start", &trip, out, error);
    if (status != MUSTER_OK || client == NULL || out == NULL)
        return status;
    status = pledge_take(&client->pledge, trip.parcel, error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    parcel_free(trip.parcel);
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
    return fetch(client, "get the model", &(struct trip){&method_get_model, &request.base}, out,
                 error);
}

muster_status muster_client_pull_aggregate(muster_client *client, muster_model **out,
                                           muster_error *error)
{
    Muster__V1__PullAggregateRequest request = MUSTER__V1__PULL_AGGREGATE_REQUEST__INIT;
    request.wait_ms = choose_hold_ms(client);
    return fetch(client, "pull the aggregate",
                 &(struct trip){&method_pull_aggregate, &request.base}, out, error);
}

/* Sends it if it was loaded well, and ends it. */
static muster_status ship(muster_client *client, const char *what, struct cargo *cargo,
                          const Muster__V1__UploadRequest *head, muster_status status,
                          muster_error *error)
{
    struct trip trip = {&method_upload, &head->base, &cargo->layout, cargo->tensors};
    if (head->part_case == MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE && head->update->follows_terms) {
        trip.before_sending = pledge_spend;
        trip.context = &client->pledge;
    }
    if (status == MUSTER_OK)
        status = deliver(client, what, &trip, error);
    else
        error_prepend(error, "%s", what);
    cargo_fini(cargo);
    return status;
}

static muster_status send_update(muster_client *client, uint64_t attempt,
                                 const muster_update *update, bool follows_terms,
                                 muster_error *error)
{
    struct cargo cargo = {0};
    const muster_status status = cargo_load_update(&cargo, update, error);
    Muster__V1__UpdateRequest request = MUSTER__V1__UPDATE_REQUEST__INIT;
    request.client = client != NULL ? client->name : "";
    request.attempt = attempt;
    request.samples = update->samples;
    request.metrics = cargo.metric_list;
    request.n_metrics = update->metric_count;
    request.tensors = cargo.heads;
    request.n_tensors = cargo.layout.count;
    request.follows_terms = follows_terms;
    request.noise_id = follows_terms ? client->pledge.noise_id : 0;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE;
    head.update = &request;
    return ship(client, "update", &cargo, &head, status, error);
}

static muster_status send_under_terms(muster_client *client, uint64_t attempt, muster_update update,
                                      muster_error *error)
{
    struct pledge *pledge = &client->pledge;
    struct cargo cargo = {0};
    muster_status status = cargo_load_update(&cargo, &update, error);
    update.tensors = cargo.tensors;
    if (status == MUSTER_OK)
        status = pledge_bind(pledge, attempt, &update, &cargo.layout, error);
    cargo_fini(&cargo);
    if (status == MUSTER_OK && pledge->masker != NULL)
        status = pledge_confer(pledge, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "update");
    if (pledge->state == PLEDGE_KEPT)
        return MUSTER_OK;

    /* No noise hides the samples or the metrics. */
    update.samples = 1;
    update.tensors = pledge->base->model.tensors;
    update.tensor_count = pledge->base->model.count;
    if (pledge->terms.privacy.noise == NOISE_ON_CLIENT)
        update.metric_count = 0;
    status = send_update(client, attempt, &update, true, error);
    if (status == MUSTER_OK)
        pledge_end(pledge, PLEDGE_KEPT);
    return status;
}

muster_status muster_client_update(muster_client *client, uint64_t attempt,
                                   const muster_update *update, muster_error *error)
{
    muster_update own;
    const muster_status status = options_copy(&own, sizeof own, update, "muster_update", error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "update");
    return client == NULL || pledge_is_plain(&client->pledge, attempt)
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
    result_give(out, &client->pledge.clipping, sizeof client->pledge.clipping);
    return MUSTER_OK;
}

muster_status muster_client_get_spent_epsilon(const muster_client *client, double *out,
                                              muster_error *error)
{
    if (client == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "muster_client_get_spent_epsilon: the client or out is NULL");
    *out = privacy_record_epsilon(&client->pledge.record, &client->pledge.terms);
    return MUSTER_OK;
}

muster_status muster_client_push_weights(muster_client *client, uint64_t attempt,
                                         const muster_tensor *tensors, size_t count,
                                         muster_error *error)
{
    struct cargo cargo = {0};
    const muster_status status = cargo_load_tensors(&cargo, tensors, count, false, error);
    Muster__V1__PushWeightsRequest request = MUSTER__V1__PUSH_WEIGHTS_REQUEST__INIT;
    request.attempt = attempt;
    request.tensors = cargo.heads;
    request.n_tensors = cargo.layout.count;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_WEIGHTS;
    head.weights = &request;
    return ship(client, "push weights", &cargo, &head, status, error);
}

muster_status muster_client_push_metrics(muster_client *client, uint64_t attempt,
                                         const muster_metric *metrics, size_t count,
                                         muster_error *error)
{
    struct cargo cargo;
    if (cargo_load_metrics(&cargo, metrics, count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "push metrics");
    Muster__V1__PushMetricsRequest request = MUSTER__V1__PUSH_METRICS_REQUEST__INIT;
    request.attempt = attempt;
    request.metrics = cargo.metric_list;
    request.n_metrics = count;
    return deliver(client, "push metrics", &(struct trip){&method_push_metrics, &request.base},
                   error);
}
