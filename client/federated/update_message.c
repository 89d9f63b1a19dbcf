#include "client/federated/update_message.h"

#include "client/failover/model_buffer.h"
#include "common/base/text.h"
#include "common/protocol/federation/tensors.h"

muster_status update_message_load_tensors(struct update_message *message,
                                          const muster_tensor *tensors, size_t count,
                                          bool skips_excluded, muster_error *error)
{
    if (count > LIMIT_TENSORS || tensors == NULL)
        return model_buffer_describe(tensors, count, "", &message->layout, error);
    message->arena = ARENA_INIT(LIMIT_REPLY_BYTES);
    message->tensors = arena_allocate(&message->arena, count + 1, sizeof *tensors);
    if (message->tensors == NULL)
        return error_no_memory(error);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!skips_excluded || tensors[i].is_excluded == 0)
            message->tensors[kept++] = tensors[i];
    }
    const muster_status status =
        model_buffer_describe(message->tensors, kept, "", &message->layout, error);
    if (status != MUSTER_OK)
        return status;
    message->heads = tensors_of_layout(&message->layout, &message->arena);
    return message->heads != NULL ? MUSTER_OK : error_no_memory(error);
}

muster_status update_message_load_metrics(struct update_message *message,
                                          const muster_metric *metrics, size_t count,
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
        Muster__V1__Metric *metric = message->metric_list[i] = &message->metrics[i];
        muster__v1__metric__init(metric);
        metric->name = (char *)metrics[i].name;
        metric->value = metrics[i].value;
    }
    return MUSTER_OK;
}

muster_status update_message_load_update(struct update_message *message,
                                         const muster_update *update, muster_error *error)
{
    const muster_status status =
        update_message_load_tensors(message, update->tensors, update->tensor_count, true, error);
    return status == MUSTER_OK
               ? update_message_load_metrics(message, update->metrics, update->metric_count, error)
               : status;
}

void update_message_fini(struct update_message *message)
{
    layout_fini(&message->layout);
    arena_fini(&message->arena);
}
