/* The public muster_model functions: loading, saving and looking into a model. */
#include <muster/model.h>

#include <jansson.h>

#include "client/failover/model_buffer.h"

muster_status muster_model_load(const char *path, muster_model **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (path == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_model_load: path or out is NULL");
    struct model_buffer *model_buffer;
    const muster_status status = model_buffer_load(path, &model_buffer, error);
    if (status == MUSTER_OK)
        *out = &model_buffer->model;
    return status;
}

muster_status muster_model_save(const char *path, const muster_tensor *tensors, size_t count,
                                const char *metadata, muster_error *error)
{
    if (path == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "muster_model_save: the path is NULL");
    return model_buffer_save(path, tensors, count, metadata != NULL ? metadata : "", error);
}

const muster_tensor *muster_model_find(const muster_model *model, const char *name)
{
    if (model == NULL || name == NULL)
        return NULL;
    const struct tensor_spec *spec =
        layout_find(&((const struct model_buffer *)model)->layout, name);
    return spec != NULL ? &model->tensors[spec->position] : NULL;
}

double muster_model_number(const muster_model *model, const char *name, double fallback)
{
    if (model == NULL || name == NULL)
        return fallback;
    json_t *object = json_loads(model->hyperparameters, 0, NULL);
    const json_t *value = json_object_get(object, name);
    const double number = json_is_number(value) ? json_number_value(value) : fallback;
    json_decref(object);
    return number;
}

void muster_model_free(muster_model *model)
{
    model_buffer_free((struct model_buffer *)model);
}
