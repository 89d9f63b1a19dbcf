#include "client/mesh/mesh_members.h"

#include <stdlib.h>
#include <string.h>

#include "client/mesh/peer_port.h"
#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/scheduler_call.h"
#include "client/process/cores.h"
#include "common/base/arena.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/rpc/message.h"

struct member_list {
    struct mesh *mesh;
    Muster__V1__Member *const *members;
    size_t count;
};

static muster_status malformed(muster_error *error)
{
    return error_set(error, MUSTER_INTERNAL, "the scheduler's list of members is malformed");
}

/* Fills in a member on every lane. One that is known already is left alone, because other threads
 * may be reading it. */
static void learn_member(struct mesh *mesh, const Muster__V1__Member *member)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        struct peer *peer = mesh_peer(mesh, lane, (uint32_t)member->rank);
        if (peer->is_known)
            continue;
        peer->device = member->device;
        peer->task = member->task;
        peer->step = member->step;
        peer->node_id = member->node_id;
        peer->address = member->address;
        peer->inbound = member->inbound;
        peer->fingerprint = member->fingerprint;
        peer->locality = member->locality;
        peer->is_local = strcmp(member->locality, mesh->node->locality) == 0;
        peer->is_known = true;
    }
}

static void take_members(void *context)
{
    const struct member_list *member_list = context;
    struct mesh *mesh = member_list->mesh;
    struct core_mask cores = {0};
    for (size_t rank = 0; rank < member_list->count; rank++) {
        const Muster__V1__Member *member = member_list->members[rank];
        learn_member(mesh, member);
        mesh->local_count += mesh->peers[rank].is_local;
        if (mesh->peers[rank].is_local)
            core_mask_add(&cores, member->cpu_mask.data, member->cpu_mask.len);
    }
    if (mesh->local_count > mesh->node->loop.most_local_members) {
        mesh->node->loop.most_local_members = mesh->local_count;
        mesh->node->loop.their_cores = core_mask_count(&cores);
    }
    if (mesh->local_count > core_mask_count(&cores))
        mesh->node->shared.is_oversubscribed = true;
    peer_port_admit_parked(mesh->node->loop.port);
}

static bool fits(const struct mesh *mesh, const Muster__V1__Member *member)
{
    return member->rank >= 0 && member->rank < mesh->size && member->task >= 0 &&
           member->task < mesh->size;
}

static bool is_in_order(const struct member_list *member_list)
{
    size_t rank = 0;
    while (rank < member_list->count && member_list->members[rank]->rank == (int32_t)rank &&
           fits(member_list->mesh, member_list->members[rank]))
        rank++;
    return rank == member_list->count && rank == (size_t)member_list->mesh->size;
}

/* Fetches the rest of the list of members, given its first page. */
static muster_status fetch(struct mesh *mesh, Muster__V1__ListMembersResponse page,
                           struct member_list *out, muster_error *error)
{
    muster_node *node = mesh->node;
    const size_t size = (size_t)mesh->size;
    Muster__V1__Member **members = arena_allocate(&mesh->arena, size, sizeof *members);
    *out = (struct member_list){mesh, members};
    if (members == NULL)
        return error_no_memory(error);
    Muster__V1__ListMembersRequest request = MUSTER__V1__LIST_MEMBERS_REQUEST__INIT;
    request.lease = node->lease;
    request.communicator_id = mesh->communicator_id;
    for (;;) {
        for (size_t i = 0; i < page.n_members && out->count < size; i++)
            members[out->count++] = page.members[i];
        if (out->count == size)
            return is_in_order(out) ? MUSTER_OK : malformed(error);
        const void *response;
        request.page_token = page.next_page_token;
        const muster_status status =
            node_call(node, &method_list_members, &request.base, node_scheduler_deadline_ms(node),
                      &mesh->arena, &response, error);
        if (status != MUSTER_OK)
            return status;
        page = *(const Muster__V1__ListMembersResponse *)response;
        if (page.n_members == 0)
            return malformed(error);
    }
}

muster_status mesh_read_members(struct mesh *mesh, const Muster__V1__CompleteGroupResponse *group,
                                muster_error *error)
{
    for (int32_t i = 0; i < LANE_COUNT * mesh->size; i++)
        mesh->peers[i] = (struct peer){.mesh = mesh,
                                       .lane = (enum lane)(i / mesh->size),
                                       .rank = i % mesh->size,
                                       .node_id = "",
                                       .address = "",
                                       .fingerprint = ""};
    if (group->members_digest[0] == '\0') {
        struct member_list member_list;
        const muster_status status =
            fetch(mesh,
                  (Muster__V1__ListMembersResponse){.n_members = group->n_members,
                                                    .members = group->members,
                                                    .next_page_token = group->next_page_token},
                  &member_list, error);
        if (status == MUSTER_OK)
            control_run(mesh->node->control, take_members, &member_list);
        return status;
    }
    mesh->awaited_digest = group->members_digest;
    for (size_t i = 0; i < group->n_neighbours; i++) {
        if (!fits(mesh, group->neighbours[i]))
            return malformed(error);
        learn_member(mesh, group->neighbours[i]);
    }
    return MUSTER_OK;
}

muster_status mesh_fetch_list(struct mesh *mesh, struct buffer *list, muster_error *error)
{
    struct member_list member_list;
    const muster_status status =
        fetch(mesh, (Muster__V1__ListMembersResponse){.next_page_token = ""}, &member_list, error);
    if (status != MUSTER_OK)
        return status;
    Muster__V1__ListMembersResponse whole = MUSTER__V1__LIST_MEMBERS_RESPONSE__INIT;
    whole.members = (Muster__V1__Member **)member_list.members;
    whole.n_members = member_list.count;
    return message_encode(&whole.base, list) ? MUSTER_OK : error_no_memory(error);
}

muster_status mesh_take_list(struct mesh *mesh, const struct buffer *list, muster_error *error)
{
    ProtobufCMessage *message;
    const muster_status status =
        message_decode(&muster__v1__list_members_response__descriptor, buffer_data(list),
                       buffer_size(list), &mesh->arena, &message, error);
    if (status != MUSTER_OK)
        return status;
    const Muster__V1__ListMembersResponse *whole = (const void *)message;
    struct member_list member_list = {mesh, whole->members, whole->n_members};
    struct members_digest digest = members_digest_begin();
    for (size_t i = 0; i < member_list.count; i++)
        members_digest_add(&digest, member_list.members[i]);
    char found[MEMBERS_DIGEST_DIGITS + 1];
    if (!members_digest_end(&digest, found))
        return error_no_memory(error);
    if (strcmp(found, mesh->awaited_digest) != 0 || !is_in_order(&member_list))
        return error_set(error, MUSTER_DATA_LOSS, "it is not the one that the scheduler has");
    control_run(mesh->node->control, take_members, &member_list);
    return MUSTER_OK;
}
