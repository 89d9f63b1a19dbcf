/* A server's second thread. It joins the job, forms the servers' world again after each loss or
 * change of size, and runs the council and the parameter server in it. A server that stands alone
 * only runs the council. */
#pragma once

#include <muster/node.h>
#include <stdatomic.h>

#include "common/net/loop.h"
#include "server/federation/core/replica.h"
#include "server/parameters/serve/parameter_server.h"

struct world_loop;

struct world_loop_options {
    struct log *log;
    struct proposal_queue *queue;
    struct replica *replica;
    struct parameter_server *parameters;
    const muster_node_options *node; /* NULL to stand alone. It must outlive the engine. */
};

/* If it comes to an end by itself, it breaks the loop. */
muster_status world_loop_new(struct event_base *loop, const struct world_loop_options *options,
                             struct world_loop **out, muster_error *error);

/* True from the first time that the server has the others' state, and serves. */
const atomic_bool *world_loop_has_joined(const struct world_loop *world_loop);

/* Stops and frees it, and gives the failure that had ended it, if any. Accepts NULL. */
muster_status world_loop_end(struct world_loop *world_loop, muster_error *error);
