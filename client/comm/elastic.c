/* The public calls for training steps: committing one, catching up in a new world, and asking to
 * leave. */
#include <muster/elastic.h>

#include <stdlib.h>
#include <string.h>

#include "client/comm/collectives.h"
#include "client/comm/comm.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_calls.h"
#include "common/base/sized_struct.h"

static muster_status check_world(const muster_comm *comm, muster_error *error)
{
    if (comm == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the communicator is NULL");
    if (!mesh_is_world(comm->mesh))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "steps belong to the world, and this is group \"%s\"",
                         mesh_key(comm->mesh));
    return MUSTER_OK;
}

muster_status muster_comm_progress(const muster_comm *world, muster_progress *out,
                                   muster_error *error)
{
    muster_status status = check_world(world, error);
    if (status == MUSTER_OK)
        status = RESULT_CHECK(out, muster_progress, is_behind, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "muster_comm_progress");
    const struct mesh *mesh = world->mesh;
    const struct generation_info *generation = mesh_generation(mesh);
    const muster_progress progress = {.epoch = generation->epoch,
                                      .generation = generation->generation,
                                      .step = world->step,
                                      .source = generation->source,
                                      .is_copy_needed = generation->is_copy_needed,
                                      .is_behind = mesh_member(mesh, mesh_rank(mesh))->step <
                                                   generation->step};
    result_give(out, &progress, sizeof progress);
    return MUSTER_OK;
}

muster_status muster_comm_sync_state(muster_comm *world, void *state, size_t bytes,
                                     muster_error *error)
{
    muster_status status = check_world(world, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "sync the state");
    const struct generation_info *generation = mesh_generation(world->mesh);
    if (!generation->is_copy_needed && generation->step > 0)
        return MUSTER_OK;

    const bool needs_copy =
        mesh_rank(world->mesh) != generation->source && state != NULL && bytes > 0;
    void *buffer = needs_copy ? malloc(bytes) : state;
    if (needs_copy && buffer == NULL) {
        comm_report_own_failure(world, "it has no memory for a copy of the state");
        status = error_set(error, MUSTER_RESOURCE_EXHAUSTED, "there is no memory for a copy");
    } else {
        status = muster_broadcast(world, buffer, bytes, MUSTER_U8, generation->source, error);
    }
    if (status == MUSTER_OK && needs_copy)
        memcpy(state, buffer, bytes);
    if (needs_copy)
        free(buffer);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "sync the state");
    if (mesh_rank(world->mesh) != generation->source) {
        world->node->shared.has_set_step = false;
        world->node->shared.step = world->step;
    }
    return MUSTER_OK;
}

void muster_node_set_step(muster_node *node, uint64_t step)
{
    if (node == NULL)
        return;
    node->shared.step = step;
    node->shared.has_set_step = true;
}

/* What each member adds to a commit. An allreduce takes the highest of each field. */
struct commit_vote {
    /* This is 0 for a vote in favour. Otherwise it is higher for a lower rank, so the maximum names
     * the lowest objector. */
    uint64_t objection;
    uint64_t is_resize_due;
    uint64_t step;
};

muster_status muster_comm_commit(muster_comm *world, int32_t vote, muster_commit *out,
                                 muster_error *error)
{
    muster_status status = check_world(world, error);
    if (status == MUSTER_OK)
        status = RESULT_CHECK(out, muster_commit, is_leaving, error);
    if (status != MUSTER_OK) {
        if (world != NULL)
            comm_number_call(world);
        return error_wrap(error, status, "commit");
    }
    struct mesh *mesh = world->mesh;
    muster_node *node = world->node;
    const bool is_leaving = node->shared.wants_to_leave;
    struct commit_vote commit_vote = {vote == 0 ? (uint64_t)(mesh_size(mesh) - mesh_rank(mesh)) : 0,
                                      is_leaving || mesh_is_resize_due(mesh),
                                      node->shared.has_set_step ? node->shared.step : world->step};
    status = comm_run_as(world, HEADER_COMMIT,
                         &(muster_collective){.operation = MUSTER_ALLREDUCE,
                                              .dtype = MUSTER_U64,
                                              .op = MUSTER_MAX,
                                              .in = &commit_vote,
                                              .out = &commit_vote,
                                              .count = sizeof commit_vote / sizeof(uint64_t)},
                         error);
    if (status != MUSTER_OK)
        return status;

    const bool is_committed = commit_vote.objection == 0;
    if (is_committed) {
        node->shared.step = world->step = commit_vote.step + 1;
        node->shared.has_set_step = false;
    }
    if (is_leaving)
        node->shared.has_announced_leave = true;
    mesh_report_done(mesh);
    const muster_commit commit = {
        .step = world->step,
        .is_committed = is_committed,
        .objector = is_committed ? -1 : mesh_size(mesh) - (int32_t)commit_vote.objection,
        .is_resize_due = commit_vote.is_resize_due != 0,
        .is_leaving = is_leaving};
    result_give(out, &commit, sizeof commit);
    return MUSTER_OK;
}

void muster_node_request_leave(muster_node *node)
{
    static_assert(ATOMIC_BOOL_LOCK_FREE == 2, "a signal handler may set it");
    if (node != NULL)
        node->shared.wants_to_leave = true;
}
