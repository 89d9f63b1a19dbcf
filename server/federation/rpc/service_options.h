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
    char job[LIMIT_NAME_BYTES + 1]; /* A certificate that is confined to another is refused. */
    int64_t memory_budget_bytes;
    const struct rpc_channel_options *scheduler; /* NULL to stand alone. It is copied. */
};
