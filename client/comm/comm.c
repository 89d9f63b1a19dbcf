#include "client/comm/comm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/executor/executor.h"
#include "client/executor/header.h"
#include "client/link/link.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_links.h"
#include "client/node/node.h"
#include "common/base/limits.h"
#include "common/base/sized_struct.h"

muster_status muster_comm_add_reduction(muster_comm *comm, const muster_reduction *stated,
                                        muster_op *out, muster_error *error)
{
    if (comm == NULL || stated == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "add a reduction: an argument is NULL");
    muster_reduction reduction;
    const muster_status status =
        options_copy(&reduction, sizeof reduction, stated, "muster_reduction", error);
    if (status != MUSTER_OK)
        return status;
    if (reduction.combine == NULL || reduction.element_bytes == 0 ||
        reduction.element_bytes > LIMIT_ELEMENT_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "add a reduction: it needs a function, and element_bytes from 1 to %d",
                         LIMIT_ELEMENT_BYTES);
    if (comm->reduction_count == LIMIT_REDUCTIONS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "add a reduction: the communicator has the limit of %d", LIMIT_REDUCTIONS);
    comm->reductions[comm->reduction_count] = reduction;
    *out = FIRST_OWN_REDUCTION + (muster_op)comm->reduction_count++;
    return MUSTER_OK;
}

muster_status comm_name_call(const muster_comm *comm, muster_operation operation, uint64_t sequence,
                             muster_status status, muster_error *error)
{
    const char *name = header_operation_name(operation);
    if (status != MUSTER_OK)
        error_prepend(error, "%s #%" PRIu64 " in group \"%s\"", name[0] != '\0' ? name : "call",
                      sequence, mesh_key(comm->mesh));
    return status;
}

void comm_report_own_failure(muster_comm *comm, const char *why)
{
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_ABORTED, mesh_rank(comm->mesh), "%s",
                why);
    mesh_report_failure(comm->mesh, FAILURE_FOUND_HERE, NULL, &error);
}

muster_status muster_comm_set_op_timeout(muster_comm *comm, int64_t timeout_ms, muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "set the op timeout: the communicator is NULL");
    if (timeout_ms < 1 || timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "set the op timeout: timeout_ms is %" PRId64 ": expected 1 to a year",
                         timeout_ms);
    comm->op_timeout_ms = timeout_ms;
    return MUSTER_OK;
}

void muster_comm_abort(muster_comm *comm, const char *message)
{
    if (comm == NULL || node_check_fork(comm->node, NULL) != MUSTER_OK)
        return;
    mesh_note_failure_shown(comm->mesh);
    comm_report_own_failure(comm, message != NULL ? message : "");
}

void comm_send_notice(muster_comm *comm, uint8_t kind, const muster_error *error)
{
    const struct mesh *mesh = comm->mesh;
    const struct notice notice = notice_of_error(error);
    const struct header header = {.operation = kind, .length = sizeof notice};
    for (uint32_t rank = 0; mesh_size(mesh) > 1 && rank < (uint32_t)mesh_size(mesh); rank++) {
        struct link *link = mesh_member(mesh, rank)->link;
        if (link != NULL && !executor_is_mid_message(&comm->runner.executor, rank))
            link->ops->send(link, &header, sizeof header, &notice, sizeof notice);
    }
}

/* Some failures concern only this node. To its peers it has simply gone, so they are sent no
 * notice. */
static bool concerns_peers(const muster_error *error)
{
    return error->reason != MUSTER_REASON_NONE && error->reason != MUSTER_REASON_EVICTED &&
           error->reason != MUSTER_REASON_SCHEDULER_LOST;
}

muster_status comm_fail(muster_comm *comm)
{
    if (!comm->has_failed)
        comm->failure = *mesh_failure(comm->mesh);
    comm->has_failed = true;
    if (concerns_peers(mesh_failure(comm->mesh)))
        comm_send_notice(comm, HEADER_FAILURE, mesh_failure(comm->mesh));
    mesh_close_links(comm->mesh);
    return comm->failure.status;
}
