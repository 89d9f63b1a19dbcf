#include "client/mesh/mesh_form.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_leave.h"
#include "client/mesh/mesh_members.h"
#include "client/mesh/mesh_observer.h"
#include "client/mesh/peer_port.h"
#include "client/node/control.h"
#include "client/node/node.h"
#include "client/node/scheduler_call.h"
#include "client/node/session.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/message.h"

/* Members' names and addresses point into the responses that brought them, so the arena must hold
 * those. */
enum {
    ARENA_BYTES_PER_MEMBER = 8 * KIB
};

struct link_list {
    Muster__V1__DeviceLink items[LIMIT_NODE_DEVICES];
    Muster__V1__DeviceLink *pointers[LIMIT_NODE_DEVICES];
};

static void fill_placement(const muster_comm_options *options, struct link_list *links,
                           Muster__V1__CompleteGroupRequest *request)
{
    request->device = options->device;
    request->rank = options->rank;
    if (options->has_device || options->device != 0)
        request->stated_device_case = MUSTER__V1__COMPLETE_GROUP_REQUEST__STATED_DEVICE_DEVICE;
    if (options->has_rank || options->rank != 0)
        request->chosen_rank_case = MUSTER__V1__COMPLETE_GROUP_REQUEST__CHOSEN_RANK_RANK;
    if (options->device_type != NULL)
        request->device_type = (char *)options->device_type;
    request->ring_order = (int32_t *)options->ring_order;
    request->n_ring_order = options->ring_size;
    request->links = links->pointers;
    request->n_links = options->link_count;
    for (size_t i = 0; i < options->link_count; i++) {
        links->pointers[i] = &links->items[i];
        muster__v1__device_link__init(&links->items[i]);
        links->items[i].device = options->links[i].device;
        links->items[i].strength = options->links[i].strength;
    }
}

static muster_status complete_group(struct mesh *mesh, const struct mesh_request *wanted,
                                    muster_error *error)
{
    struct link_list links;
    muster_node *node = mesh->node;
    Muster__V1__CompleteGroupRequest request = MUSTER__V1__COMPLETE_GROUP_REQUEST__INIT;
    request.lease = node->lease;
    request.key = mesh->key;
    request.size = wanted->size;
    fill_placement(wanted->options, &links, &request);
    request.request_id = mesh->request_id;
    request.timeout_ms = wanted->options->join_timeout_ms != 0
                             ? wanted->options->join_timeout_ms
                             : settings_number(&node->settings, SETTING_JOIN_TIMEOUT);
    const void *response;
    if (mesh->is_world) {
        node->shared.has_set_step = false;
        request.step = node->shared.step;
    }
    const atomic_bool *unless = wanted->parent != NULL ? &wanted->parent->has_failed
                                : mesh->is_world       ? &node->shared.wants_to_leave
                                                       : NULL;
    const muster_status status = node_call_unless(
        node, unless, &method_complete_group, &request.base,
        clock_now_ms() + request.timeout_ms + ANSWER_SLACK_MS, &mesh->arena, &response, error);
    if (status != MUSTER_OK)
        return wanted->parent != NULL && *unless ? error_copy(error, &wanted->parent->failure)
                                                 : status;

    const Muster__V1__CompleteGroupResponse *group = response;
    if (group->rank < 0 || group->rank >= group->size || group->size > 2 * LIMIT_ROLE_NODES ||
        group->source_rank < 0 || group->source_rank >= group->size)
        return error_set(error, MUSTER_INTERNAL, "the scheduler's answer is malformed");
    mesh->arena.budget_bytes += (size_t)group->size * ARENA_BYTES_PER_MEMBER;
    mesh->peers = calloc(LANE_COUNT * (size_t)group->size, sizeof *mesh->peers);
    if (mesh->peers == NULL)
        return error_no_memory(error);
    mesh->rank = group->rank;
    mesh->size = group->size;
    mesh->task_count = group->task_count;
    mesh->has_long_transfers = group->has_long_transfers;
    mesh->communicator_key = group->communicator_key;
    mesh->communicator_id = group->communicator_id;
    mesh->generation = (struct generation_info){.epoch = group->epoch,
                                                .generation = group->generation,
                                                .step = group->step,
                                                .source = group->source_rank,
                                                .is_copy_needed = group->is_copy_needed};
    mesh->must_report_done = group->wants_report;
    return mesh_read_members(mesh, group, error);
}

static void attach(void *context)
{
    struct mesh *mesh = context;
    muster_node *node = mesh->node;
    mesh->cause_timer = evtimer_new(control_loop(node->control), mesh_on_cause_timer, mesh);
    if (mesh->cause_timer == NULL)
        return;
    mesh_observe_node(mesh);
    if (mesh->is_world)
        node_take_rank(node, mesh->rank, mesh->generation.epoch);
    mesh_follow_node_failure(mesh);
    const muster_error *failure = session_recall_failure(node->loop.session, mesh->communicator_id);
    if (failure != NULL)
        mesh_fail(mesh, failure);
    peer_port_admit_parked(node->loop.port);
}

static muster_status form(struct mesh *mesh, const struct mesh_request *request,
                          muster_error *error)
{
    muster_node *node = mesh->node;
    if (node->shared.references > LIMIT_NODE_GROUPS + 1)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the node already holds the limit of %d communicators", LIMIT_NODE_GROUPS);
    const muster_status status = complete_group(mesh, request, error);
    if (status != MUSTER_OK)
        return status;
    control_run(node->control, attach, mesh);
    return mesh->cause_timer != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status form_alone(struct mesh *mesh, int32_t size, muster_error *error)
{
    if (size > 1)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "size is %d, but without a scheduler there is only this node", size);
    mesh->peers = calloc(LANE_COUNT, sizeof *mesh->peers);
    if (mesh->peers == NULL)
        return error_no_memory(error);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        mesh->peers[lane] = (struct peer){.mesh = mesh,
                                          .lane = lane,
                                          .device = mesh->device,
                                          .node_id = mesh->node->id,
                                          .address = "",
                                          .locality = "",
                                          .is_local = true};
    mesh->generation = (struct generation_info){
        .epoch = 1, .generation = 1, .step = mesh->peers[0].step = mesh->node->shared.step};
    mesh->task_count = 1;
    mesh->size = 1;
    mesh->local_count = 1;
    return MUSTER_OK;
}

muster_status mesh_new(muster_node *node, const struct mesh_request *request, struct mesh **out,
                       muster_error *error)
{
    if (node->shared.has_finished)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "this node has finished");
    struct mesh *mesh = calloc(1, sizeof *mesh);
    if (mesh == NULL)
        return error_no_memory(error);
    node->shared.references++;
    mesh->node = node;
    mesh->is_world = strcmp(request->key, WORLD_KEY) == 0;
    mesh->device = request->options->device;
    mesh->recall = request->recall;
    mesh->lookup_context = request->context;
    mesh->arena = MESSAGE_ARENA_INIT;
    TEXT_COPY(mesh->key, request->key);
    text_append(mesh->request_id, sizeof mesh->request_id, "%" PRIu64,
                (uint64_t)++node->shared.request_count);

    muster_status status = MUSTER_OK;
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++) {
        if ((mesh->wakeups[traffic] = descriptor_wakeup_new()) < 0)
            status = error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "make an eventfd");
    }
    if (status == MUSTER_OK)
        status = node->control != NULL ? form(mesh, request, error)
                                       : form_alone(mesh, request->size, error);
    if (status == MUSTER_OK)
        *out = mesh;
    else
        mesh_free(mesh);
    return status;
}
