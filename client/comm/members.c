/* The public calls that describe a communicator's members and links. */
#include "client/comm/comm.h"
#include "client/mesh/mesh.h"
#include "common/base/sized_struct.h"

int32_t muster_comm_rank(const muster_comm *comm)
{
    return comm != NULL ? mesh_rank(comm->mesh) : -1;
}

int32_t muster_comm_size(const muster_comm *comm)
{
    return comm != NULL ? mesh_size(comm->mesh) : -1;
}

int32_t muster_comm_task_count(const muster_comm *comm)
{
    return comm != NULL ? mesh_task_count(comm->mesh) : -1;
}

static muster_status check_rank(const muster_comm *comm, int32_t rank, muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the communicator is NULL");
    if (rank < 0 || rank >= mesh_size(comm->mesh))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rank is %d, but the ranks are 0 to %d",
                         rank, mesh_size(comm->mesh) - 1);
    return MUSTER_OK;
}

muster_status muster_comm_member(const muster_comm *comm, int32_t rank, muster_member *out,
                                 muster_error *error)
{
    if (check_rank(comm, rank, error) != MUSTER_OK ||
        RESULT_CHECK(out, muster_member, is_local, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "muster_comm_member");
    const struct mesh *mesh = comm->mesh;
    const struct peer *peer = mesh_member(mesh, rank);
    muster_member member = {.node_id = peer->node_id,
                            .locality = peer->locality,
                            .device = peer->device,
                            .task = peer->task,
                            .task_members = comm->members_per_task[peer->task],
                            .is_local = peer->task == mesh_member(mesh, mesh_rank(mesh))->task,
                            .step = peer->step,
                            .address = peer->address,
                            .is_dial_only = peer->inbound == MUSTER__V1__INBOUND__INBOUND_NONE};
    result_give(out, &member, sizeof member);
    return MUSTER_OK;
}

muster_status muster_comm_link(const muster_comm *comm, int32_t rank, muster_link *out,
                               muster_error *error)
{
    if (check_rank(comm, rank, error) != MUSTER_OK ||
        RESULT_CHECK(out, muster_link, detour, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "muster_comm_link");
    const struct peer *peer = mesh_member(comm->mesh, rank);
    muster_link link = {.path = peer->path, .detour = ""};
    if (link.path != 0) {
        link.carrier = peer->carrier;
        link.detour = peer->detour != NULL ? peer->detour : "";
    }
    result_give(out, &link, sizeof link);
    return MUSTER_OK;
}
