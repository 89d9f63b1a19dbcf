/* The state of a worker's handle on the parameter servers.
 *
 * Each public call makes an attempt that is safe to repeat. An attempt is a few rounds, and a round
 * sends a request to several servers at once. If anything disturbs an attempt, the handle finds the
 * servers again and starts the attempt over. One thread uses a handle at a time. */
#pragma once

#include <muster/comm.h>
#include <muster/parameters.h>
#include <muster/request.h>

#include "client/node/attachment.h"
#include "client/parameters/frame_list.h"
#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"

enum {
    FRAMES_IN_FLIGHT = 8
};

/* The handle's link to one server, and the request that is under way on it. */
struct server_channel {
    uint64_t server_id;
    muster_comm *pair; /* NULL until it has been formed, and after it has failed. */
    struct index_range shards;
    bool has_state; /* The server writes checkpoints. */

    bool is_asked; /* The server gets a request in the next round. */
    Muster__V1__ParameterRequest request;
    struct buffer items;
    struct frame_list outgoing;
    struct frame_list incoming;
    const Muster__V1__ParameterReply *reply; /* Valid until the next round. */

    /* Only round.c writes the fields below. */
    struct buffer encoded;
    struct message_head head;
    muster_request *in_flight[FRAMES_IN_FLIGHT];
    size_t started;
    size_t staged_bytes;
    muster_error error;
};

/* A tensor or table that this handle has initialised. */
struct declared_tensor {
    struct table_definition definition;
    struct list_entry in_handle;
    uint64_t last_call; /* The last call that listed it, to find duplicates. */
};

/* What the handle knows about weights that went back to a checkpoint. */
struct data_loss_tracker {
    struct shard_revision seen[SHARDS];
    uint64_t layout; /* The last layout in which a loss affected this handle. */
    /* The layout in which the handle opened, if the servers had already found a loss by then. That
     * loss does not concern this handle. */
    uint64_t earlier_layout;
    bool is_unreported; /* The program has not yet been told of the loss. */
    bool lacks_shards;  /* The loss left some shards empty. */
    int32_t server;
};

struct muster_parameters {
    muster_node *node;
    struct node_facts facts;
    int64_t timeout_ms;
    Muster__V1__ParameterHello hello;
    muster_parameters_status status;
    struct data_loss_tracker data_loss;
    bool has_unsaved_pushes; /* The handle has pushed since it last asked for a checkpoint. */
    bool knows_of_gaps;      /* The program has been told that shards are missing. */

    struct index declared_by_name;
    struct list declared;
    uint64_t calls;

    bool is_linked; /* Every server of this layout has answered a hello. */
    uint64_t layout;
    uint64_t connect_requests;
    int64_t deadline_ms; /* When the current call gives up, on the node's clock. */
    struct arena replies;
    struct server_channel channels[LIMIT_SERVERS];
};

#define EACH_CHANNEL(each, parameters)                                                             \
    for (struct server_channel *each = (parameters)->channels;                                     \
         (each) < (parameters)->channels + (parameters)->status.servers; (each)++)

static inline struct server_channel *channel_of_row(muster_parameters *parameters, uint64_t id)
{
    return &parameters->channels[server_of_shard(shard_of_row(id), parameters->status.servers)];
}
