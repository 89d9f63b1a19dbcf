#include "client/parameters/call_items.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/parameters/frame_list.h"
#include "client/parameters/round.h"
#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/sized_struct.h"

muster_status list_item_copy(void *to, size_t size, const void *list, size_t index,
                             const char *type, muster_error *error)
{
    const size_t stride = *(const size_t *)list;
    const void *entry = (const char *)list + index * stride;
    if (stride % sizeof stride != 0 || *(const size_t *)entry != stride)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the size of item %zu is wrong: set each to sizeof(%s)", index, type);
    return options_copy(to, size, entry, type, error);
}

muster_status call_items_new(const void *list, size_t count, struct call_item **out,
                             muster_error *error)
{
    if (count > LIMIT_TENSORS)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list has %zu items; the limit is %d",
                         count, LIMIT_TENSORS);
    if (list == NULL && count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list is NULL");
    *out = calloc(count + 1, sizeof **out);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static size_t row_bytes_of(const struct call_item *item)
{
    return item->definition->message.width * sizeof(float);
}

muster_status call_items_check_size(const struct call_item *items, size_t count,
                                    muster_error *error)
{
    size_t rows_left = LIMIT_ROW_BYTES;
    uint64_t dense_bytes = 0;
    for (const struct call_item *item = items; item < items + count; item++) {
        const size_t each = sizeof(uint64_t) + row_bytes_of(item);
        if (item->id_count > rows_left / each)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "the ids and rows of one call may take %d bytes in all",
                             LIMIT_ROW_BYTES);
        rows_left -= item->id_count * each;
        if (row_bytes_of(item) == 0)
            dense_bytes += item->definition->message.count * sizeof(float);
    }
    if (dense_bytes > LIMIT_MODEL_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the tensors of one call may take %lld bytes in all", LIMIT_MODEL_BYTES);
    return MUSTER_OK;
}

static muster_status check_shape(const struct call_item *item, size_t count, muster_error *error)
{
    const Muster__V1__TableDefinition *shape = &item->definition->message;
    if ((item->values == NULL && count > 0) || (item->ids == NULL && item->id_count > 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is NULL",
                         item->values == NULL ? "values" : "ids");
    if (shape->width == 0 && item->id_count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it is a dense tensor, and has no rows");
    if (shape->width == 0 && count != shape->count)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "count is %zu, but the tensor has %" PRIu64 " elements", count,
                         shape->count);
    if (call_items_check_size(item, 1, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (shape->width != 0 && count != item->id_count * shape->width)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "count is %zu, but it is a table, and %zu rows of width %" PRIu64
                         " have %" PRIu64 " elements",
                         count, item->id_count, shape->width, item->id_count * shape->width);
    return definition_check_ids(item->definition, item->ids, item->id_count, error);
}

muster_status call_item_check(muster_parameters *parameters, const char *name, size_t count,
                              struct call_item *item, muster_error *error)
{
    if (definition_check_name(name, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    struct declared_tensor *declared =
        INDEX_FIND(&parameters->declared_by_name, name, struct declared_tensor, definition.name);
    if (declared == NULL)
        return error_set(error, MUSTER_NOT_FOUND, "this worker has not initialised that name");
    if (declared->last_call == parameters->calls)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it is in the list twice");
    declared->last_call = parameters->calls;
    item->definition = &declared->definition;
    return check_shape(item, count, error);
}

static void channel_add_item(struct server_channel *channel, const struct call_item *item,
                             size_t rows)
{
    Muster__V1__ParameterItem entry = MUSTER__V1__PARAMETER_ITEM__INIT;
    entry.name = item->definition->message.name;
    entry.count = item->definition->message.count;
    entry.width = item->definition->message.width;
    entry.rows = rows;
    entry.learning_rate = item->learning_rate;
    channel->outgoing.has_failed |= !buffer_append(&channel->items, &entry, sizeof entry);
}

static void pack_ids(muster_parameters *parameters, const struct call_item *item)
{
    size_t rows[LIMIT_SERVERS] = {0};
    for (size_t i = 0; i < item->id_count; i++) {
        struct server_channel *channel = channel_of_row(parameters, item->ids[i]);
        frame_list_add(&channel->outgoing, &item->ids[i], sizeof(uint64_t));
        rows[channel - parameters->channels]++;
    }
    for (int32_t rank = 0; rank < parameters->status.servers; rank++)
        channel_add_item(&parameters->channels[rank], item, rows[rank]);
}

static void pack_values(muster_parameters *parameters, const struct call_item *item)
{
    const Muster__V1__TableDefinition *shape = &item->definition->message;
    for (size_t i = 0; i < item->id_count; i++)
        frame_list_add(&channel_of_row(parameters, item->ids[i])->outgoing,
                       item->values + i * shape->width, row_bytes_of(item));
    if (shape->width != 0)
        return;
    EACH_CHANNEL (channel, parameters) {
        const struct index_range part = elements_of_shards(shape->count, channel->shards);
        frame_list_add(&channel->outgoing, item->values + part.first,
                       index_range_size(part) * sizeof(float));
    }
}

void call_items_pack(muster_parameters *parameters, Muster__V1__ParameterRequest__Kind kind,
                     const struct call_item *items, size_t count, bool with_values)
{
    EACH_CHANNEL (channel, parameters) {
        channel_ask(channel, kind);
    }
    for (size_t i = 0; i < count; i++)
        pack_ids(parameters, &items[i]);
    for (size_t i = 0; with_values && i < count; i++)
        pack_values(parameters, &items[i]);
}
