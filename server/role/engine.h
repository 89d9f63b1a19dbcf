/* A server's second thread. It joins the job, forms the servers' world again after each loss or
 * change of size, and runs the council and the parameter server in it. A server that stands alone
 * only runs the council. */
#pragma once

#include <muster/node.h>
#include <stdatomic.h>

#include "common/net/loop.h"
#include "server/federation/core/council.h"
#include "server/parameters/parameter_server.h"

struct engine;

struct engine_options {
    struct log *log;
    struct desk *desk;
    struct council *council;
    struct parameter_server *parameters;
    const muster_node_options *node; /* NULL to stand alone. It must outlive the engine. */
};

/* If it comes to an end by itself, it breaks the loop. */
muster_status engine_new(struct event_base *loop, const struct engine_options *options,
                         struct engine **out, muster_error *error);

/* True from the first time that the server has the others' state, and serves. */
const atomic_bool *engine_has_joined(const struct engine *engine);

/* Stops and frees it, and gives the failure that had ended it, if any. Accepts NULL. */
muster_status engine_end(struct engine *engine, muster_error *error);
