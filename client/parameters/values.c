/* Reading tensors, and reading and writing rows. */
#include "client/parameters/parts.h"

#include <stdlib.h>

typedef void parcel_action(struct parcel *parcel, void *data, size_t bytes);

/* In the order in which each server sends them. */
static void visit_destinations(muster_parameters *parameters, const struct piece_list *list,
                               parcel_action *act)
{
    for (const struct piece *piece = list->pieces; piece < list->pieces + list->count; piece++) {
        const Muster__V1__TableDefinition *shape = &piece->definition->message;
        for (size_t i = 0; i < piece->id_count; i++)
            act(&channel_of_row(parameters, piece->ids[i])->incoming,
                piece->values + i * shape->width, shape->width * sizeof(float));
        if (shape->width != 0)
            continue;
        EACH_CHANNEL (channel, parameters) {
            const struct stretch part = elements_of_shards(shape->count, channel->shards);
            act(&channel->incoming, piece->values + part.first, stretch_size(part) * sizeof(float));
        }
    }
}

static muster_status attempt_read(muster_parameters *parameters, const void *context,
                                  muster_error *error)
{
    const struct piece_list *list = context;
    pieces_pack(parameters, KIND(READ), list->pieces, list->count, false);
    visit_destinations(parameters, list, parcel_expect);
    const muster_status status = round_run(parameters, error);
    if (status != MUSTER_OK)
        return status;
    visit_destinations(parameters, list, parcel_deliver);
    return losses_report(parameters, error);
}

static muster_status attempt_write(muster_parameters *parameters, const void *context,
                                   muster_error *error)
{
    const struct piece_list *list = context;
    pieces_pack(parameters, KIND(SET_ROWS), list->pieces, list->count, true);
    const muster_status status = round_run(parameters, error);
    return status == MUSTER_OK ? losses_report(parameters, error) : status;
}

static muster_status read_weights(muster_parameters *parameters, const muster_weights *list,
                                  size_t index, struct piece *piece, muster_error *error)
{
    muster_weights weights;
    muster_status status =
        list_item_copy(&weights, sizeof weights, list, index, "muster_weights", error);
    if (status != MUSTER_OK)
        return status;
    piece->values = weights.values;
    status = piece_check(parameters, weights.name, weights.count, piece, error);
    if (piece->definition != NULL && piece->definition->message.width != 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "it is a table: look up its rows");
    return name_failure(status, "the weights of", weights.name, error);
}

muster_status muster_parameters_pull(muster_parameters *parameters, const muster_weights *weights,
                                     size_t count, muster_error *error)
{
    struct piece *pieces = NULL;
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = pieces_new(weights, count, &pieces, error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        status = read_weights(parameters, weights, i, &pieces[i], error);
    if (status == MUSTER_OK)
        status = pieces_check_size(pieces, count, error);
    if (status == MUSTER_OK)
        status =
            links_persist(parameters, attempt_read, &(struct piece_list){pieces, count}, error);
    free(pieces);
    return status == MUSTER_OK ? status : error_wrap(error, status, "pull");
}

static muster_status check_rows(muster_parameters *parameters, const char *name, size_t count,
                                struct piece *piece, muster_error *error)
{
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = piece_check(parameters, name, count, piece, error);
    if (piece->definition != NULL && piece->definition->message.width == 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "it is a dense tensor, and has no rows");
    return status;
}

muster_status muster_parameters_look_up(muster_parameters *parameters, const char *name,
                                        const uint64_t *ids, size_t id_count, float *values,
                                        size_t count, muster_error *error)
{
    struct piece piece = {NULL, ids, id_count, values};
    muster_status status = check_rows(parameters, name, count, &piece, error);
    if (status == MUSTER_OK)
        status = links_persist(parameters, attempt_read, &(struct piece_list){&piece, 1}, error);
    return name_failure(status, "look up rows of", name, error);
}

muster_status muster_parameters_set_rows(muster_parameters *parameters, const char *name,
                                         const uint64_t *ids, size_t id_count, const float *values,
                                         size_t count, muster_error *error)
{
    struct piece piece = {NULL, ids, id_count, (float *)values};
    muster_status status = check_rows(parameters, name, count, &piece, error);
    if (status == MUSTER_OK)
        status = parameter_check_values(values, count, error);
    if (status == MUSTER_OK)
        status = links_persist(parameters, attempt_write, &(struct piece_list){&piece, 1}, error);
    return name_failure(status, "set rows of", name, error);
}
