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

    /* The server's mutex guards the fields from here to `push`. Other threads read the push's
     * contents, and the payload that they point to, only while the push is prepared or waiting. */
    struct list_entry in_server;
    muster_comm *pair;
    /* The worker's entry, from this connection's hello until another connection of that node says
     * hello. */
    struct worker_entry *worker;
    uint64_t session; /* The random id of the worker's handle. */
    /* The name of the tensor that this connection has claimed, or empty. */
    char claim[LIMIT_TENSOR_NAME_BYTES + 1];
    struct push push;

    const char *node_id; /* The worker's node id. */
    bool is_push_open;   /* The push was prepared or waiting at the last reply. */
    const Muster__V1__ParameterRequest *request;
    Muster__V1__ParameterReply reply;
    struct shard_revision revisions[SHARDS]; /* Storage for the reply's revisions. */
    struct budget_block payload;             /* The request's payload, followed by the reply's. */
    size_t payload_bytes;
    size_t reply_bytes;
};
