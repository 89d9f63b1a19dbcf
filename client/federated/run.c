/* muster_client_run: a client's loop of starting, training and updating. */
#include <muster/federated.h>

#include "common/base/error.h"

static muster_status take_part(muster_client *client, muster_model *model, muster_trainer *train,
                               void *context, muster_error *error)
{
    muster_update update = {
        .size = sizeof update, .tensors = model->tensors, .tensor_count = model->count};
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
