/* Freeing a communicator: stopping its threads, and telling its peers why its links close. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/comm/collective_queue.h"
#include "client/comm/comm.h"
#include "client/comm/p2p_engine.h"
#include "client/comm/request.h"
#include "client/executor/runner.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_leave.h"
#include "client/node/node.h"

void muster_comm_free(muster_comm *comm)
{
    if (comm == NULL || node_check_fork(comm->node, NULL) != MUSTER_OK)
        return;
    if (comm->requests->running > 0)
        muster_comm_abort(comm, "it freed the communicator during a call");
    collective_queue_free(comm->queue);
    p2p_engine_free(comm->p2p);
    request_pool_free(comm->requests);
    mesh_await_reported_failure(comm->mesh);
    if (mesh_has_failed(comm->mesh)) {
        comm_fail(comm);
    } else {
        muster_error goodbye;
        error_blame(
            &goodbye, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, mesh_rank(comm->mesh),
            "rank %d (node %s) has finished with the communicator: it freed it after %" PRIu64
            " calls",
            mesh_rank(comm->mesh), comm->node->id, comm->history.sequence);
        comm_send_notice(comm, HEADER_GOODBYE, &goodbye);
    }
    runner_fini(&comm->runner);
    free(comm->offsets.starts);
    free(comm->members_per_task);
    mesh_free(comm->mesh);
    free(comm);
}
