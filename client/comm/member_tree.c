#include "client/comm/member_tree.h"

#include <muster/message.h>

#include "client/comm/comm.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_members.h"
#include "common/base/buffer.h"
#include "common/protocol/scheduler/member_list.h"

static muster_status blame_parent(muster_comm *comm, muster_error *error)
{
    const int32_t parent = tree_parent(mesh_rank(comm->mesh));
    error_prepend(error, "rank %d got a bad list of members from rank %d (node %s)",
                  mesh_rank(comm->mesh), parent, mesh_member(comm->mesh, parent)->node_id);
    error->status = MUSTER_ABORTED;
    error->reason = MUSTER_REASON_LINK_FAILED;
    error->rank = parent;
    mesh_report_failure(comm->mesh, FAILURE_FOUND_HERE, NULL, error);
    return MUSTER_ABORTED;
}

static muster_status receive_list(muster_comm *comm, struct buffer *list, muster_error *error)
{
    const int32_t parent = tree_parent(mesh_rank(comm->mesh));
    uint64_t size;
    const muster_status status = muster_receive(comm, &size, 1, MUSTER_U64, parent, 0, error);
    if (status != MUSTER_OK)
        return status;
    if (size > (uint64_t)mesh_size(comm->mesh) * LIMIT_MEMBER_BYTES) {
        error_set(error, MUSTER_DATA_LOSS, "it is past the limit of %d bytes a member",
                  LIMIT_MEMBER_BYTES);
        return blame_parent(comm, error);
    }
    uint8_t *room = buffer_reserve(list, size);
    if (room == NULL)
        return error_no_memory(error);
    buffer_commit(list, size);
    return muster_receive(comm, room, size, MUSTER_U8, parent, 0, error);
}

static muster_status send_list(muster_comm *comm, const struct buffer *list, muster_error *error)
{
    const int32_t first = tree_first_child(mesh_rank(comm->mesh));
    const uint64_t size = buffer_size(list);
    muster_request *requests[2 * TREE_FANOUT] = {NULL};
    muster_status status = MUSTER_OK;
    for (int32_t i = 0; status == MUSTER_OK && i < TREE_FANOUT && first + i < mesh_size(comm->mesh);
         i++) {
        status =
            muster_start_send(comm, &size, 1, MUSTER_U64, first + i, 0, &requests[2 * i], error);
        if (status == MUSTER_OK)
            status = muster_start_send(comm, buffer_data(list), size, MUSTER_U8, first + i, 0,
                                       &requests[2 * i + 1], error);
    }
    const muster_status waited =
        muster_request_wait_all(requests, COUNT_OF(requests), status == MUSTER_OK ? error : NULL);
    return status != MUSTER_OK ? status : waited;
}

muster_status comm_learn_members(muster_comm *comm, muster_error *error)
{
    struct mesh *mesh = comm->mesh;
    struct buffer list = {0};
    muster_error problem;
    muster_status status = mesh_rank(mesh) == 0 ? mesh_fetch_list(mesh, &list, &problem)
                                                : receive_list(comm, &list, &problem);
    /* The list is checked before it is passed on, so that only the rank that damaged it is
     * blamed. */
    if (status == MUSTER_OK && (status = mesh_take_list(mesh, &list, &problem)) != MUSTER_OK &&
        mesh_rank(mesh) > 0)
        status = blame_parent(comm, &problem);
    if (status == MUSTER_OK)
        status = send_list(comm, &list, &problem);
    buffer_fini(&list);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    muster_comm_abort(comm, problem.message);
    error_copy(error, &problem);
    return error_wrap(error, status, "learn the members");
}
