/* The methods of the Federation service. */
#pragma once

#include "common/rpc/method.h"
#include "muster/v1/federation.pb-c.h"

enum {
    SERVER_PORT = 7471,
    PENDING_INTERVAL_MS = 5000,
};

#define VERDICT(name) MUSTER__V1__FEDERATION_VERDICT__VERDICT_##name
#define INSTANCE_STATE(name) MUSTER__V1__INSTANCE_STATE__INSTANCE_STATE_##name

extern const struct rpc_method method_start;
extern const struct rpc_method method_update;
extern const struct rpc_method method_get_model;
extern const struct rpc_method method_upload;
extern const struct rpc_method method_post_note;
extern const struct rpc_method method_get_notes;
extern const struct rpc_method method_pull_aggregate;
extern const struct rpc_method method_push_weights;
extern const struct rpc_method method_push_metrics;
extern const struct rpc_method method_get_status;
extern const struct rpc_method method_enable;
extern const struct rpc_method method_disable;
extern const struct rpc_method method_new_instance;
