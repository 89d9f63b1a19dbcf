/* A caller's tensors and metrics, checked and converted to the form that a request needs. */
#pragma once

#include <muster/federated.h>

#include "common/base/limits.h"
#include "common/tensor/layout.h"
#include "muster/v1/federation.pb-c.h"

/* Zero it first, and call update_message_fini even after a failure. It points into the caller's
 * data, which must outlive it. */
struct update_message {
    struct arena arena;
    struct layout layout;
    muster_tensor *tensors;
    Muster__V1__Tensor **heads;
    Muster__V1__Metric metrics[LIMIT_METRICS];
    Muster__V1__Metric *metric_list[LIMIT_METRICS];
};

muster_status update_message_load_tensors(struct update_message *message,
                                          const muster_tensor *tensors, size_t count,
                                          bool skips_excluded, muster_error *error);
muster_status update_message_load_metrics(struct update_message *message,
                                          const muster_metric *metrics, size_t count,
                                          muster_error *error);
muster_status update_message_load_update(struct update_message *message,
                                         const muster_update *update, muster_error *error);
void update_message_fini(struct update_message *message);
