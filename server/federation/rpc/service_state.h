/* The state that the Federation service's handlers share. Only the event loop's thread touches
 * it. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/rpc/server.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/job_nodes.h"
#include "server/federation/rpc/service_options.h"

struct fl_service {
    struct fl_service_options options;
    struct rpc_server *server;
    struct grpc_services *grpc_services;
    struct event *wakeup;
    struct event *ticker;
    struct event *slot_timer;
    struct replica_view view;
    struct federation_state state;

    struct index callers;
    struct list calls;
    struct list held;            /* Calls that wait for the view to change. */
    struct list queued;          /* Calls that wait for a transfer slot. */
    struct list transferring;    /* Calls that have a transfer slot. */
    struct job_nodes *job_nodes; /* NULL on a server that stands alone. */
    struct list unchecked;       /* Reviewers that wait for the next look-up of the job's nodes. */
    struct list checking;        /* Reviewers that wait for the look-up under way. */
    size_t most_held;
    size_t slot_count;
    uint64_t spooled_bytes;
    size_t head_bytes; /* The memory taken by upload heads that have long lists of tensors. */
    size_t most_head_bytes;

    uint64_t counted_attempt;
    uint64_t attempts[2]; /* How many attempts have failed, and how many have succeeded. */
    uint64_t verdicts[VERDICT_FINISHED + 1];
};

/* If the server is in safe mode, returns true and sets *out to the answer that says so. */
bool fl_service_is_in_safe_mode(const struct fl_service *service, struct answer *out);

/* If the caller's certificate is confined to another job, ends the call and returns false. */
bool fl_service_check_job(const struct fl_service *service, struct rpc_call *rpc);
