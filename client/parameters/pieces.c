/* Checking the tensors of a call, and dealing them out to the servers. All checks come before any
 * sending, so that no server takes a call that another would refuse. */
#include "client/parameters/parts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/sized_struct.h"

muster_status list_item_copy(void *to, size_t size, const void *list, size_t index,
                             const char *type, muster_error *error)
{
    const size_t stride = *(const size_t *)list;
    const void *item = (const char *)list + index * stride;
    if (stride % sizeof stride != 0 || *(const size_t *)item != stride)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the size of item %zu is wrong: set each to sizeof(%s)", index, type);
    return options_copy(to, size, item, type, error);
}

muster_status pieces_new(const void *list, size_t count, struct piece **out, muster_error *error)
{
    if (count > LIMIT_TENSORS)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list has %zu items; the limit is %d",
                         count, LIMIT_TENSORS);
    if (list == NULL && count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list is NULL");
    *out = calloc(count + 1, sizeof **out);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static size_t row_bytes_of(const struct piece *piece)
{
    return piece->definition->message.width * sizeof(float);
}

muster_status pieces_check_size(const struct piece *pieces, size_t count, muster_error *error)
{
    size_t rows_left = LIMIT_ROW_BYTES;
    uint64_t dense_bytes = 0;
    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        const size_t each = sizeof(uint64_t) + row_bytes_of(piece);
        if (piece->id_count > rows_left / each)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "the ids and rows of one call may take %d bytes in all",
                             LIMIT_ROW_BYTES);
        rows_left -= piece->id_count * each;
        if (row_bytes_of(piece) == 0)
            dense_bytes += piece->definition->message.count * sizeof(float);
    }
    if (dense_bytes > LIMIT_MODEL_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the tensors of one call may take %lld bytes in all", LIMIT_MODEL_BYTES);
    return MUSTER_OK;
}

static muster_status check_shape(const struct piece *piece, size_t count, muster_error *error)
{
    const Muster__V1__TableDefinition *shape = &piece->definition->message;
    if ((piece->values == NULL && count > 0) || (piece->ids == NULL && piece->id_count > 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is NULL",
                         piece->values == NULL ? "values" : "ids");
    if (shape->width == 0 && piece->id_count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it is a dense tensor, and has no rows");
    if (shape->width == 0 && count != shape->count)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "count is %zu, but the tensor has %" PRIu64 " elements", count,
                         shape->count);
    if (pieces_check_size(piece, 1, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (shape->width != 0 && count != piece->id_count * shape->width)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "count is %zu, but it is a table, and %zu rows of width %" PRIu64
                         " have %" PRIu64 " elements",
                         count, piece->id_count, shape->width, piece->id_count * shape->width);
    return definition_check_ids(piece->definition, piece->ids, piece->id_count, error);
}

muster_status piece_check(muster_parameters *parameters, const char *name, size_t count,
                          struct piece *piece, muster_error *error)
{
    if (definition_check_name(name, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    struct known *known =
        INDEX_FIND(&parameters->known_by_name, name, struct known, definition.name);
    if (known == NULL)
        return error_set(error, MUSTER_NOT_FOUND, "this worker has not initialised that name");
    if (known->last_call == parameters->calls)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it is in the list twice");
    known->last_call = parameters->calls;
    piece->definition = &known->definition;
    return check_shape(piece, count, error);
}

static void pack_ids(muster_parameters *parameters, const struct piece *piece)
{
    size_t rows[LIMIT_SERVERS] = {0};
    for (size_t i = 0; i < piece->id_count; i++) {
        struct channel *channel = channel_of_row(parameters, piece->ids[i]);
        parcel_add(&channel->outgoing, &piece->ids[i], sizeof(uint64_t));
        rows[channel - parameters->channels]++;
    }
    for (int32_t rank = 0; rank < parameters->status.servers; rank++)
        channel_add_item(&parameters->channels[rank], piece, rows[rank]);
}

static void pack_values(muster_parameters *parameters, const struct piece *piece)
{
    const Muster__V1__TableDefinition *shape = &piece->definition->message;
    for (size_t i = 0; i < piece->id_count; i++)
        parcel_add(&channel_of_row(parameters, piece->ids[i])->outgoing,
                   piece->values + i * shape->width, row_bytes_of(piece));
    if (shape->width != 0)
        return;
    EACH_CHANNEL (channel, parameters) {
        const struct stretch part = elements_of_shards(shape->count, channel->shards);
        parcel_add(&channel->outgoing, piece->values + part.first,
                   stretch_size(part) * sizeof(float));
    }
}

void pieces_pack(muster_parameters *parameters, Muster__V1__ParameterRequest__Kind kind,
                 const struct piece *pieces, size_t count, bool with_values)
{
    EACH_CHANNEL (channel, parameters) {
        channel_ask(channel, kind);
    }
    for (size_t i = 0; i < count; i++)
        pack_ids(parameters, &pieces[i]);
    for (size_t i = 0; with_values && i < count; i++)
        pack_values(parameters, &pieces[i]);
}
