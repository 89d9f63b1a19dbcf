/* The CompleteInstance call, with which a generation's members agree on one collective before they
 * run it. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"

struct instance_request {
    uint64_t communicator_id;
    int32_t device;
    const char *key;
    struct instance_terms terms;
    bool is_source;
    int64_t timeout_ms; /* 0 means the node's join timeout. */
    /* How long the caller will wait for an answer. The call is answered before then. */
    int64_t max_wait_ms;
};

/* Answers through the `instance_resolved` effect once all members have asked. If they disagree, all
 * are refused. */
muster_status scheduler_complete_instance(struct node *node, const struct instance_request *request,
                                          void *caller, struct waiter **out, muster_error *error);
