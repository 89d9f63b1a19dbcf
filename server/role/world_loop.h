/* A server's second thread, beside its event loop. It joins the job, forms the servers' world again
 * after each loss or change of size, and runs the replica and the parameter server in that world. A
 * server that stands alone runs only the replica. */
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
    /* How to join the job, or NULL to stand alone. It must outlive the thread. */
    const muster_node_options *node;
};

/* Starts the thread. If the thread ends by itself, it breaks the event loop. */
muster_status world_loop_new(struct event_base *loop, const struct world_loop_options *options,
                             struct world_loop **out, muster_error *error);

/* Returns a flag that is set once the server has first caught up with the others and begun to
 * serve. */
const atomic_bool *world_loop_has_joined(const struct world_loop *world_loop);

/* Stops the thread, frees the world loop, and returns the failure that had ended it, if any.
 * Accepts NULL. */
muster_status world_loop_end(struct world_loop *world_loop, muster_error *error);
