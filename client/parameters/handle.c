/* Opening and freeing a handle, and the calls that concern no tensor. */
#include <inttypes.h>
#include <muster/kv.h>
#include <muster/parameters.h>
#include <stdlib.h>
#include <string.h>

#include "client/node/attachment.h"
#include "client/node/service_call.h"
#include "client/parameters/call_items.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/departure.h"
#include "client/parameters/handle_state.h"
#include "client/parameters/links.h"
#include "client/parameters/public_call.h"
#include "client/parameters/round.h"
#include "common/base/clock.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/protocol/parameters/parameter_prefix.h"
#include "common/protocol/parameters/parameter_wire.h"

enum {
    DEFAULT_STEP_TIMEOUT_MS = 5 * 60 * 1000,
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000
};

static muster_status check_option(const char *name, int64_t value, int64_t most,
                                  muster_error *error)
{
    if (value >= 0 && value <= most)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "options.%s is %" PRId64 ": expected 0 to %" PRId64, name, value, most);
}

static muster_status read_options(muster_parameters *parameters,
                                  const muster_parameters_options *stated, muster_error *error)
{
    muster_parameters_options options;
    muster_status status =
        options_copy(&options, sizeof options, stated, "muster_parameters_options", error);
    if (status == MUSTER_OK)
        status = check_option("mode", options.mode, MUSTER_PARAMETERS_ASYNCHRONOUS, error);
    if (status == MUSTER_OK)
        status = check_option("staleness", options.staleness, LIMIT_STEPS, error);
    if (status == MUSTER_OK)
        status = check_option("step_timeout_ms", options.step_timeout_ms, LIMIT_DURATION_MS, error);
    if (status == MUSTER_OK)
        status = check_option("timeout_ms", options.timeout_ms, LIMIT_DURATION_MS, error);
    if (status != MUSTER_OK)
        return status;

    Muster__V1__ParameterHello *hello = &parameters->hello;
    muster__v1__parameter_hello__init(hello);
    hello->is_asynchronous = options.mode == MUSTER_PARAMETERS_ASYNCHRONOUS;
    hello->staleness = (uint64_t)options.staleness;
    hello->step_timeout_ms =
        options.step_timeout_ms != 0 ? options.step_timeout_ms : DEFAULT_STEP_TIMEOUT_MS;
    parameters->timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : DEFAULT_TIMEOUT_MS;
    if (!hello->is_asynchronous && hello->staleness != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.staleness is %" PRId64 ", but the mode is synchronous",
                         options.staleness);
    return random_fill(&hello->session, sizeof hello->session)
               ? MUSTER_OK
               : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
}

/* Refuses a job without servers, in which the handle would otherwise wait its whole timeout. */
static muster_status check_job(const muster_parameters *parameters, muster_error *error)
{
    if (parameters->facts.is_server)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "this node is a server, not a worker");
    struct service_call call;
    service_call_init(&call, parameters->node, error);
    Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
    request.lease = service_call_lease(&call);
    const Muster__V1__Job *job = service_call_make(&call, &method_list_nodes, &request.base, 0);
    if (job != NULL && job->settings != NULL && job->settings->servers == 0)
        call.status = error_set(error, MUSTER_FAILED_PRECONDITION,
                                "job \"%s\" has none: set MUSTER_SERVERS, and start so many of "
                                "`musterd server`",
                                parameters->facts.job);
    return service_call_fini(&call, "look for servers", NULL);
}

/* The first worker stores its mode in the job's key-value store, and the others must match it, so
 * that all servers are told the same. */
static muster_status agree_on_mode(const muster_parameters *parameters, muster_error *error)
{
    const Muster__V1__ParameterHello *hello = &parameters->hello;
    char mode[128] = "";
    text_append(mode, sizeof mode,
                "%ssynchronous, with a staleness of %" PRIu64 " and a step timeout of %" PRId64
                " ms",
                hello->is_asynchronous ? "a" : "", hello->staleness, hello->step_timeout_ms);
    muster_value *first;
    muster_status status =
        muster_kv_compare_and_set(parameters->node, PARAMETER_PREFIX "terms", NULL, 0, mode,
                                  strlen(mode), NULL, &first, error);
    if (first != NULL && strcmp(first->data, mode) != 0)
        status = error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                             "this worker is %s, but the job is %.127s", mode,
                             (const char *)first->data);
    muster_value_free(first);
    return status;
}

static muster_status open_handle(muster_parameters *parameters,
                                 const muster_parameters_options *options, muster_error *error)
{
    muster_node *node = parameters->node;
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = read_options(parameters, options, error);
    if (status == MUSTER_OK)
        status = check_job(parameters, error);
    if (status == MUSTER_OK)
        status = agree_on_mode(parameters, error);
    if (status == MUSTER_OK)
        status = muster_kv_delete(node, parameter_gone_key(parameters->facts.id).text, NULL, error);
    return status == MUSTER_OK ? links_retry(parameters, NULL, NULL, error) : status;
}

static void close_handle(muster_parameters *parameters)
{
    muster_node *node = parameters->node;
    attachment_on_finish(node, departure_finish_without_handle, node);
    departure_announce(parameters);
    links_free(parameters);
    struct declared_tensor *declared;
    while ((declared = list_pop(&parameters->declared)) != NULL) {
        index_remove(&parameters->declared_by_name, declared->definition.name);
        free(declared);
    }
    free(parameters);
    attachment_close(node);
}

muster_status muster_parameters_open(muster_node *node, const muster_parameters_options *options,
                                     muster_parameters **out, muster_error *error)
{
    if (out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "open the parameters: out is NULL");
    *out = NULL;
    muster_parameters *parameters = calloc(1, sizeof *parameters);
    muster_status status = parameters != NULL ? attachment_open(node, &parameters->facts, error)
                                              : error_no_memory(error);
    if (status != MUSTER_OK) {
        free(parameters);
        return error_wrap(error, status, "open the parameters");
    }
    parameters->node = node;
    status = open_handle(parameters, options, error);
    if (status != MUSTER_OK) {
        close_handle(parameters);
        return error_wrap(error, status, "open the parameters");
    }
    attachment_on_finish(node, departure_finish_with_handle, parameters);
    *out = parameters;
    return MUSTER_OK;
}

void muster_parameters_free(muster_parameters *parameters)
{
    if (parameters != NULL && !attachment_is_inherited(parameters->node))
        close_handle(parameters);
}

static muster_status attempt_checkpoint(muster_parameters *parameters, const void *context UNUSED,
                                        muster_error *error)
{
    call_items_pack(parameters, KIND(CHECKPOINT), NULL, 0, false);
    const muster_status status = round_run(parameters, error);
    parameters->has_unsaved_pushes &= status != MUSTER_OK;
    return status == MUSTER_OK ? data_loss_report(parameters, error) : status;
}

muster_status muster_parameters_checkpoint(muster_parameters *parameters, muster_error *error)
{
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = links_retry(parameters, attempt_checkpoint, NULL, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "checkpoint the parameters");
}

muster_status muster_parameters_get_status(const muster_parameters *parameters,
                                           muster_parameters_status *out, muster_error *error)
{
    const muster_status status =
        parameters != NULL ? RESULT_CHECK(out, muster_parameters_status, last_lost_step, error)
                           : error_set(error, MUSTER_INVALID_ARGUMENT, "the handle is NULL");
    if (status != MUSTER_OK)
        return error_wrap(error, status, "muster_parameters_get_status");
    result_give(out, &parameters->status, sizeof parameters->status);
    return MUSTER_OK;
}
