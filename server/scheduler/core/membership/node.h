/* Naming a node in messages, and other small operations on one node. */
#pragma once

#include "common/base/error.h"
#include "common/base/limits.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

struct node_label {
    char text[LIMIT_NAME_BYTES + 32];
};

/* Returns "rank 2 (node gpu-7)", "server 0 (node s)", or "node gpu-7" if the node has no rank. */
struct node_label node_label_of(const struct node *node);

/* Returns a cause that blames the node and has no error yet. */
struct cause cause_of_node(const struct node *node);

/* Refuses a node that has finished or gone. */
muster_status node_check_present(const struct node *node, muster_error *error);

/* Stops the node's heartbeat timer, and stops using it as a prober. */
void node_stop_liveness(struct node *node);
