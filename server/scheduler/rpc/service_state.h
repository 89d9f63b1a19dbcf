/* The service's state, which is the context of every handler and effect. */
#pragma once

#include "common/base/error.h"
#include "common/base/random.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/rpc/server.h"
#include "server/ops/grpc_services.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/rpc/service_options.h"

enum {
    MOST_METHODS = 64
};

struct service_counters {
    uint64_t calls[MOST_METHODS];
    uint64_t outcomes[MUSTER_UNAUTHENTICATED + 1];
    uint64_t events[EVENT_TYPE_END];
    uint64_t commits;
    int64_t commit_ns;
};

struct service {
    struct service_options options;
    struct event_base *loop;
    struct scheduler *scheduler;
    struct rpc_server *server;
    struct event *timer;
    int64_t timer_due_ms;
    int64_t calendar_offset_ms; /* Taken once, so that the scheduler's time never jumps. */
    bool has_staged;
    muster_error failure;
    struct grpc_services *grpc_services;
    struct service_counters counters;
    /* A cache of one entry: the key of the generation that was last asked for, and facts about all
     * of its members. They are answered together, so one entry is enough. Only a large generation
     * has a digest. */
    char summarised_key[TOKEN_DIGITS + 1];
    char members_digest[MEMBERS_DIGEST_DIGITS + 1];
    bool has_long_transfers;
};
