#include <muster/federated.h>

#include <inttypes.h>
#include <stdlib.h>

#include "client/federated/courier.h"
#include "client/node/options.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "proto/tensors.h"

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000,
    DEFAULT_TURN_TIMEOUT_MS = 24 * 3600 * 1000
};

struct muster_client {
    struct courier courier;
    char name[LIMIT_NAME_BYTES + 1]; /* May be empty under TLS. */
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
    if (client != NULL)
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
    return fetch(client, "start", &(struct trip){&method_start, &request.base}, out, error);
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

/* What a request is made of. */
struct cargo {
    struct arena arena;
    struct layout layout;
    muster_tensor *tensors;
    Muster__V1__Tensor **heads;
    Muster__V1__Metric metrics[LIMIT_METRICS];
    Muster__V1__Metric *metric_list[LIMIT_METRICS];
};

static muster_status load_tensors(struct cargo *cargo, const muster_tensor *tensors, size_t count,
                                  bool skips_excluded, muster_error *error)
{
    if (count > LIMIT_TENSORS || tensors == NULL)
        return parcel_describe(tensors, count, "", &cargo->layout, error);
    cargo->arena = ARENA_INIT(LIMIT_REPLY_BYTES);
    cargo->tensors = arena_allocate(&cargo->arena, count + 1, sizeof *tensors);
    if (cargo->tensors == NULL)
        return error_no_memory(error);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!skips_excluded || tensors[i].is_excluded == 0)
            cargo->tensors[kept++] = tensors[i];
    }
    const muster_status status = parcel_describe(cargo->tensors, kept, "", &cargo->layout, error);
    if (status != MUSTER_OK)
        return status;
    cargo->heads = tensors_of_layout(&cargo->layout, &cargo->arena);
    return cargo->heads != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status load_metrics(struct cargo *cargo, const muster_metric *metrics, size_t count,
                                  muster_error *error)
{
    if (count > LIMIT_METRICS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%zu metrics are more than the limit of %d", count, LIMIT_METRICS);
    for (size_t i = 0; i < count; i++) {
        if (metrics == NULL || metrics[i].name == NULL)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "metric %zu has no name", i);
        if (text_check_name("a metric's name", metrics[i].name, LIMIT_METRIC_NAME_BYTES, error) !=
            MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
        Muster__V1__Metric *metric = cargo->metric_list[i] = &cargo->metrics[i];
        muster__v1__metric__init(metric);
        metric->name = (char *)metrics[i].name;
        metric->value = metrics[i].value;
    }
    return MUSTER_OK;
}

/* Sends it if it was loaded well, and ends it. */
static muster_status ship(muster_client *client, const char *what, struct cargo *cargo,
                          const Muster__V1__UploadRequest *head, muster_status status,
                          muster_error *error)
{
    if (status == MUSTER_OK)
        status = deliver(
            client, what,
            &(struct trip){&method_upload, &head->base, &cargo->layout, cargo->tensors}, error);
    else
        error_prepend(error, "%s", what);
    layout_fini(&cargo->layout);
    arena_fini(&cargo->arena);
    return status;
}

muster_status muster_client_update(muster_client *client, uint64_t attempt,
                                   const muster_update *update, muster_error *error)
{
    struct cargo cargo = {0};
    muster_update own;
    muster_status status = options_copy(&own, sizeof own, update, "muster_update", error);
    if (status == MUSTER_OK)
        status = load_tensors(&cargo, own.tensors, own.tensor_count, true, error);
    if (status == MUSTER_OK)
        status = load_metrics(&cargo, own.metrics, own.metric_count, error);
    Muster__V1__UpdateRequest request = MUSTER__V1__UPDATE_REQUEST__INIT;
    request.client = client != NULL ? client->name : "";
    request.attempt = attempt;
    request.samples = own.samples;
    request.metrics = cargo.metric_list;
    request.n_metrics = own.metric_count;
    request.tensors = cargo.heads;
    request.n_tensors = cargo.layout.count;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE;
    head.update = &request;
    return ship(client, "update", &cargo, &head, status, error);
}

muster_status muster_client_push_weights(muster_client *client, uint64_t attempt,
                                         const muster_tensor *tensors, size_t count,
                                         muster_error *error)
{
    struct cargo cargo = {0};
    const muster_status status = load_tensors(&cargo, tensors, count, false, error);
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
    if (load_metrics(&cargo, metrics, count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "push metrics");
    Muster__V1__PushMetricsRequest request = MUSTER__V1__PUSH_METRICS_REQUEST__INIT;
    request.attempt = attempt;
    request.metrics = cargo.metric_list;
    request.n_metrics = count;
    return deliver(client, "push metrics", &(struct trip){&method_push_metrics, &request.base},
                   error);
}

static muster_status take_part(muster_client *client, muster_model *model, muster_trainer *train,
                               void *context, muster_error *error)
{
    muster_update update = {sizeof update, .tensors = model->tensors, model->count};
    const uint64_t attempt = model->attempt;
    error_set(error, MUSTER_UNKNOWN, "the trainer failed");
    muster_status status = train(model, &update, context, error);
    if (status != MUSTER_OK) {
        error->status = status;
        return status;
    }
    status = muster_client_update(client, attempt, &update, error);
    return status != MUSTER_OK && error->reason == MUSTER_REASON_LATE ? MUSTER_OK : status;
}

muster_status muster_client_run(muster_client *client, muster_trainer *train, void *context,
                                muster_error *error)
{
    if (train == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_client_run: the trainer is NULL");
    muster_error cause;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK) {
        muster_model *model;
        status = muster_client_start(client, &model, &cause);
        if (status != MUSTER_OK && cause.reason == MUSTER_REASON_FINISHED)
            return MUSTER_OK;
        if (status == MUSTER_OK)
            status = take_part(client, model, train, context, &cause);
        muster_model_free(model);
    }
    return error_copy(error, &cause);
}
