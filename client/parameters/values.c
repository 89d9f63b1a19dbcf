/* Reading tensors, and reading and writing rows. */
#include <muster/parameters.h>
#include <stdlib.h>

#include "client/parameters/call_items.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/frame_list.h"
#include "client/parameters/handle_state.h"
#include "client/parameters/links.h"
#include "client/parameters/public_call.h"
#include "client/parameters/round.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"

typedef void frame_list_action(struct frame_list *list, void *data, size_t bytes);

/* Calls `act` on each destination, in the order in which each server sends the values. */
static void for_each_destination(muster_parameters *parameters, const struct call_item_list *list,
                                 frame_list_action *act)
{
    for (const struct call_item *item = list->items; item < list->items + list->count; item++) {
        const Muster__V1__TableDefinition *shape = &item->definition->message;
        for (size_t i = 0; i < item->id_count; i++)
            act(&channel_of_row(parameters, item->ids[i])->incoming,
                item->values + i * shape->width, shape->width * sizeof(float));
        if (shape->width != 0)
            continue;
        EACH_CHANNEL (channel, parameters) {
            const struct index_range part = elements_of_shards(shape->count, channel->shards);
            act(&channel->incoming, item->values + part.first,
                index_range_size(part) * sizeof(float));
        }
    }
}

static muster_status attempt_read(muster_parameters *parameters, const void *context,
                                  muster_error *error)
{
    const struct call_item_list *list = context;
    call_items_pack(parameters, KIND(READ), list->items, list->count, false);
    for_each_destination(parameters, list, frame_list_expect);
    const muster_status status = round_run(parameters, error);
    if (status != MUSTER_OK)
        return status;
    for_each_destination(parameters, list, frame_list_deliver);
    return data_loss_report(parameters, error);
}

static muster_status attempt_write(muster_parameters *parameters, const void *context,
                                   muster_error *error)
{
    const struct call_item_list *list = context;
    call_items_pack(parameters, KIND(SET_ROWS), list->items, list->count, true);
    const muster_status status = round_run(parameters, error);
    return status == MUSTER_OK ? data_loss_report(parameters, error) : status;
}

static muster_status read_weights(muster_parameters *parameters, const muster_weights *list,
                                  size_t index, struct call_item *item, muster_error *error)
{
    muster_weights weights;
    muster_status status =
        list_item_copy(&weights, sizeof weights, list, index, "muster_weights", error);
    if (status != MUSTER_OK)
        return status;
    item->values = weights.values;
    status = call_item_check(parameters, weights.name, weights.count, item, error);
    if (item->definition != NULL && item->definition->message.width != 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "it is a table: look up its rows");
    return name_failure(status, "the weights of", weights.name, error);
}

muster_status muster_parameters_pull(muster_parameters *parameters, const muster_weights *weights,
                                     size_t count, muster_error *error)
{
    struct call_item *items = NULL;
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = call_items_new(weights, count, &items, error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        status = read_weights(parameters, weights, i, &items[i], error);
    if (status == MUSTER_OK)
        status = call_items_check_size(items, count, error);
    if (status == MUSTER_OK)
        status =
            links_retry(parameters, attempt_read, &(struct call_item_list){items, count}, error);
    free(items);
    return status == MUSTER_OK ? status : error_wrap(error, status, "pull");
}

static muster_status check_rows(muster_parameters *parameters, const char *name, size_t count,
                                struct call_item *item, muster_error *error)
{
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = call_item_check(parameters, name, count, item, error);
    if (item->definition != NULL && item->definition->message.width == 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "it is a dense tensor, and has no rows");
    return status;
}

muster_status muster_parameters_look_up(muster_parameters *parameters, const char *name,
                                        const uint64_t *ids, size_t id_count, float *values,
                                        size_t count, muster_error *error)
{
    struct call_item item = {
        .definition = NULL, .ids = ids, .id_count = id_count, .values = values};
    muster_status status = check_rows(parameters, name, count, &item, error);
    if (status == MUSTER_OK)
        status = links_retry(parameters, attempt_read, &(struct call_item_list){&item, 1}, error);
    return name_failure(status, "look up rows of", name, error);
}

muster_status muster_parameters_set_rows(muster_parameters *parameters, const char *name,
                                         const uint64_t *ids, size_t id_count, const float *values,
                                         size_t count, muster_error *error)
{
    struct call_item item = {
        .definition = NULL, .ids = ids, .id_count = id_count, .values = (float *)values};
    muster_status status = check_rows(parameters, name, count, &item, error);
    if (status == MUSTER_OK)
        status = parameter_check_values(values, count, error);
    if (status == MUSTER_OK)
        status = links_retry(parameters, attempt_write, &(struct call_item_list){&item, 1}, error);
    return name_failure(status, "set rows of", name, error);
}
