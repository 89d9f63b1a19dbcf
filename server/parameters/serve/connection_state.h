/* The state of one worker's connection, which the handlers of its requests share. */
#pragma once

#include <muster/comm.h>
#include <pthread.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/push.h"

struct parameter_server;
struct worker_entry;

struct worker_connection {
    struct parameter_server *server;
    pthread_t thread;
    struct parameter_key connect_request;

    /* Under the server's mutex. Other threads read the rest only while the push is prepared or
     * waiting. */
    struct list_entry in_server;
    muster_comm *pair;
    struct worker_entry *worker; /* From its hello, until another link of that node says hello. */
    uint64_t session;
    char claim[LIMIT_TENSOR_NAME_BYTES + 1];
    struct push push;

    const char *node_id;
    bool is_push_open; /* As of the last reply. */
    const Muster__V1__ParameterRequest *request;
    Muster__V1__ParameterReply reply;
    struct shard_revision revisions[SHARDS]; /* The reply's. */
    struct budget_block payload;             /* The request's, and after it the reply's. */
    size_t payload_bytes;
    size_t reply_bytes;
};
