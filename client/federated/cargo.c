#include "client/federated/cargo.h"

#include "client/failover/parcel.h"
#include "common/base/text.h"
#include "common/protocol/federation/tensors.h"

muster_status cargo_load_tensors(struct cargo *cargo, const muster_tensor *tensors, size_t count,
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

muster_status cargo_load_metrics(struct cargo *cargo, const muster_metric *metrics, size_t count,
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

muster_status cargo_load_update(struct cargo *cargo, const muster_update *update,
                                muster_error *error)
{
    const muster_status status =
        cargo_load_tensors(cargo, update->tensors, update->tensor_count, true, error);
    return status == MUSTER_OK
               ? cargo_load_metrics(cargo, update->metrics, update->metric_count, error)
               : status;
}

void cargo_fini(struct cargo *cargo)
{
    layout_fini(&cargo->layout);
    arena_fini(&cargo->arena);
}
