/* Pushing gradients. server/parameters/serve/steps.h explains how a push is prepared and committed.
 * The handle's step advances only when every server has answered, so a push that is sent again has
 * the same name, and shards recognise it. */
#include <muster/parameters.h>
#include <stdlib.h>

#include "client/node/attachment.h"
#include "client/parameters/call_items.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/handle_state.h"
#include "client/parameters/links.h"
#include "client/parameters/public_call.h"
#include "client/parameters/round.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"

struct push_outcome {
    uint64_t step;
    uint64_t least_step;
    uint32_t contributors;
    bool was_counted;
};

/* Adds the finished replies to the outcome, and asks again the servers whose replies are pending.
 * Returns false if none is pending. */
static bool take_replies(muster_parameters *parameters, struct push_outcome *outcome)
{
    bool is_pending = false;
    EACH_CHANNEL (channel, parameters) {
        const Muster__V1__ParameterReply *reply = channel->reply;
        if (reply != NULL && reply->is_pending) {
            channel_ask(channel, KIND(AWAIT));
            is_pending = true;
        } else if (reply != NULL) {
            outcome->step = MAX(outcome->step, reply->step);
            outcome->least_step = MIN(outcome->least_step, reply->least_step);
            outcome->contributors = MIN(outcome->contributors, reply->contributors);
            outcome->was_counted &= reply->was_counted != 0;
        }
    }
    return is_pending;
}

/* Withdraws a push that is not to be committed, for the reason in `status`.
 *
 * One server may have counted the push before a link broke, while another refuses it now. The
 * worker's step must then advance all the same, or the first server would take the next push for a
 * repeat of this one, and drop it. Whether that happened is known only if all servers have
 * answered. */
static muster_status withdraw(muster_parameters *parameters, muster_status status,
                              muster_error *error)
{
    const bool is_loss = error->reason == MUSTER_REASON_STEPS_LOST;
    const bool is_refused = status != MUSTER_UNAVAILABLE && status != MUSTER_CANCELLED && !is_loss;
    bool is_taken = false;
    EACH_CHANNEL (channel, parameters) {
        const Muster__V1__ParameterReply *reply = channel->pair != NULL ? channel->reply : NULL;
        if (is_refused && channel->error.status == MUSTER_UNAVAILABLE)
            status = error_copy(error, &channel->error);
        is_taken |= reply != NULL &&
                    (reply->is_taken || (reply->status == MUSTER_OK && !reply->is_prepared));
        if (reply != NULL && reply->is_prepared)
            channel_ask(channel, KIND(WITHDRAW));
    }
    muster_error interruption;
    if (round_run(parameters, &interruption) == MUSTER_CANCELLED && !is_loss)
        return error_copy(error, &interruption);
    if (!is_refused || status == MUSTER_UNAVAILABLE || !is_taken)
        return status;
    parameters->status.step++;
    parameters->status.was_counted = false;
    return error_wrap(error, status, "the step is over, but only some servers took their part");
}

static bool is_prepared(const muster_parameters *parameters)
{
    const Muster__V1__ParameterReply *reply = parameters->channels[0].reply;
    return reply != NULL && reply->is_prepared;
}

static muster_status attempt_push(muster_parameters *parameters, const void *context,
                                  muster_error *error)
{
    const struct call_item_list *list = context;
    const uint64_t step = parameters->status.step + 1;
    call_items_pack(parameters, KIND(PUSH), list->items, list->count, true);
    EACH_CHANNEL (channel, parameters) {
        channel->request.step = step;
        channel->request.prepares_only = parameters->status.servers > 1;
    }
    struct push_outcome outcome = {
        .step = step, .least_step = UINT64_MAX, .contributors = UINT32_MAX, .was_counted = true};
    do {
        muster_status status = round_run(parameters, error);
        if (status == MUSTER_OK && is_prepared(parameters))
            status = data_loss_report(parameters, error);
        if (status != MUSTER_OK)
            return withdraw(parameters, status, error);
        /* The servers limit the wait for other workers. This deadline limits only how long servers
         * may be away, so each reply renews it. */
        parameters->deadline_ms = attachment_clock_ms(parameters->node) + parameters->timeout_ms;
    } while (take_replies(parameters, &outcome));

    parameters->hello.sure_step = parameters->hello.is_asynchronous ? step : outcome.least_step;
    parameters->has_unsaved_pushes = true;
    parameters->status.step = outcome.step;
    parameters->status.contributors = (int32_t)outcome.contributors;
    parameters->status.was_counted = outcome.was_counted;
    return MUSTER_OK;
}

static muster_status read_gradient(muster_parameters *parameters, const muster_gradient *gradients,
                                   size_t index, struct call_item *item, muster_error *error)
{
    muster_gradient gradient;
    muster_status status =
        list_item_copy(&gradient, sizeof gradient, gradients, index, "muster_gradient", error);
    if (status != MUSTER_OK)
        return status;
    *item = (struct call_item){.definition = NULL,
                               .ids = gradient.ids,
                               .id_count = gradient.id_count,
                               .values = (float *)gradient.values,
                               .learning_rate = gradient.learning_rate};
    status = call_item_check(parameters, gradient.name, gradient.count, item, error);
    if (status == MUSTER_OK)
        status = parameter_check_rate(gradient.learning_rate, error);
    if (status == MUSTER_OK)
        status = parameter_check_values(gradient.values, gradient.count, error);
    return name_failure(status, "the gradient of", gradient.name, error);
}

muster_status muster_parameters_push(muster_parameters *parameters,
                                     const muster_gradient *gradients, size_t count,
                                     muster_error *error)
{
    struct call_item *items = NULL;
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK && attachment_is_told_to_leave(parameters->node))
        status = error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_REMOVED, -1,
                             "the job no longer needs this worker, which should finish");
    if (status == MUSTER_OK)
        status = call_items_new(gradients, count, &items, error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        status = read_gradient(parameters, gradients, i, &items[i], error);
    if (status == MUSTER_OK)
        status = call_items_check_size(items, count, error);
    if (status == MUSTER_OK)
        status =
            links_retry(parameters, attempt_push, &(struct call_item_list){items, count}, error);
    free(items);
    return status == MUSTER_OK ? status : error_wrap(error, status, "push");
}
