/* The settings of the Federation service. */
#pragma once

#include "common/base/limits.h"
#include "common/base/log.h"
#include "common/rpc/channel.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/state_dir.h"

#define LEAST_MEMORY_BUDGET_BYTES (32 * MIB)

struct fl_service_options {
    struct proposal_queue *queue;
    struct log *log;
    struct state_dir state_dir;
    /* Certificates that are confined to another job are refused. */
    char job[LIMIT_NAME_BYTES + 1];
    int64_t memory_budget_bytes;
    /* How to reach the scheduler, or NULL to stand alone. It is copied. */
    const struct rpc_channel_options *scheduler;
};
