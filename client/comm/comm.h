/* A communicator's insides. */
#pragma once

#include <muster/comm.h>

#include "client/comm/executor.h"
#include "client/node/mesh.h"

struct muster_comm {
    struct mesh *mesh;
    const muster_node *node;
    struct topology topology;
    int64_t op_timeout_ms;
    int64_t spin_ns;  /* How long a wait polls before it gives way to other threads, */
    int64_t yield_ns; /* and before it sleeps. */
    bool has_failed;
    muster_error failure; /* Without the name of the call. */
    struct history history;
    struct executor executor;
};

/* drive.c: runs the executor's call to its end on this thread. */
muster_status comm_drive(muster_comm *comm);

/* comm.c: takes on the mesh's failure, passes it to the peers, and closes the links. */
muster_status comm_fail(muster_comm *comm);
