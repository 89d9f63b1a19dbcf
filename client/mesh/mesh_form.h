/* Forming a mesh: asking the scheduler for a generation of a group, and registering the result with
 * the node. mesh_leave.h frees it. */
#pragma once

#include "client/mesh/mesh.h"

struct mesh_request {
    /* The group's key. WORLD_KEY, with a size of 0, asks for the world. */
    const char *key;
    int32_t size;
    const muster_comm_options *options;
    /* Lets the control thread look up the communicator's recent calls. It is passed `context`. */
    mesh_call_lookup *recall;
    void *context;
    /* The mesh that is being split, or NULL. Its failure ends the wait. */
    const struct mesh *parent;
};

/* Blocks until the group has formed. The mesh holds a reference to the node. */
muster_status mesh_new(muster_node *node, const struct mesh_request *request, struct mesh **out,
                       muster_error *error);
