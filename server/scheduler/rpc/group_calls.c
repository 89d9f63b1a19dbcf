#include "server/scheduler/rpc/group_calls.h"

#include <string.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"
#include "common/tensor/arguments.h"
#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/complete_group.h"
#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/rpc/node_calls.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/views.h"

static muster_status read_placement(const Muster__V1__CompleteGroupRequest *request,
                                    struct member_placement *placement, muster_error *error)
{
    if (MAX(request->n_ring_order, request->n_links) > LIMIT_NODE_DEVICES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "ringOrder and links have a limit of %d items each", LIMIT_NODE_DEVICES);
    *placement = (struct member_placement){
        .device = request->device,
        .rank = request->rank,
        .ring_size = request->n_ring_order,
        .link_count = request->n_links,
    };
    TEXT_COPY(placement->device_type, request->device_type);
    for (size_t i = 0; i < placement->ring_size; i++)
        placement->ring_order[i] = request->ring_order[i];
    for (size_t i = 0; i < placement->link_count; i++)
        placement->links[i] =
            (struct device_link){request->links[i]->device, request->links[i]->strength};
    return text_check_name("deviceType", request->device_type, LIMIT_NAME_BYTES, error);
}

void handle_complete_group(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__CompleteGroupRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    struct group_request group = {
        .key = request->key,
        .size = request->size,
        .request_id = request->request_id,
        .timeout_ms = request->timeout_ms,
        .max_wait_ms = service_max_wait_ms(call),
        .has_device = request->stated_device_case != 0 || request->device_type[0] != '\0',
        .has_rank = request->chosen_rank_case != 0,
        .step = request->step,
    };
    struct waiter *waiter = NULL;
    muster_error error;
    muster_status status = read_placement(request, &group.placement, &error);
    if (status == MUSTER_OK)
        status = scheduler_complete_group(node, &group, call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

static void summarise_members(struct service *service, const struct generation *generation)
{
    if (strcmp(service->summarised_key, generation->communicator_key) == 0)
        return;
    TEXT_COPY(service->summarised_key, generation->communicator_key);
    service->members_digest[0] = '\0';
    if (generation->size > LIMIT_PAGE_ITEMS)
        view_members_digest(generation, service->members_digest);
    service->has_long_transfers = true;
    for (int32_t rank = 0; rank < generation->size; rank++)
        service->has_long_transfers &= generation->members[rank].node->features.has_long_transfers;
}

static void list_members(struct service *service, const struct member *member,
                         struct member_page *page, Muster__V1__CompleteGroupResponse *response)
{
    summarise_members(service, member->generation);
    response->has_long_transfers = service->has_long_transfers;
    if (service->members_digest[0] != '\0') {
        view_neighbours(member, page);
        response->neighbours = page->pointers;
        response->n_neighbours = page->count;
        response->members_digest = service->members_digest;
    } else {
        view_members(member, 0, page);
        response->members = page->pointers;
        response->n_members = page->count;
    }
    response->next_page_token = page->next_token;
}

void answer_group_formed(void *context, void *caller, const struct member *member)
{
    struct generation *generation = member->generation;
    struct member_page page;
    Muster__V1__CompleteGroupResponse response = MUSTER__V1__COMPLETE_GROUP_RESPONSE__INIT;
    list_members(context, member, &page, &response);
    response.rank = member->rank;
    response.size = generation->size;
    response.generation = generation->number;
    response.communicator_key = generation->communicator_key;
    response.communicator_id = generation->communicator_id;
    response.task_count = generation->task_count;
    response.members_per_task = generation->members_per_task;
    response.n_members_per_task = (size_t)MIN(generation->task_count, LIMIT_PAGE_ITEMS);
    response.device_type = generation->device_type;
    response.epoch = generation->epoch;
    response.step = generation->step;
    response.source_rank = generation->source_rank;
    response.is_copy_needed = generation->is_copy_needed;
    response.wants_report = generation->wants_report;
    rpc_call_reply(caller, &response.base);
}

void handle_list_members(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListMembersRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    int64_t first;
    if (node == NULL || !service_read_page_token(call, request->page_token, &first))
        return;
    struct member *member;
    muster_error error;
    if (scheduler_find_member(node, request->communicator_id, 0, &member, &error) != MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    struct member_page page;
    view_members(member, first, &page);
    Muster__V1__ListMembersResponse response = MUSTER__V1__LIST_MEMBERS_RESPONSE__INIT;
    response.members = page.pointers;
    response.n_members = page.count;
    response.next_page_token = page.next_token;
    rpc_call_reply(call, &response.base);
}

void handle_leave_group(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__LeaveGroupRequest *request = (const void *)message;
    const Muster__V1__LeaveGroupResponse response = MUSTER__V1__LEAVE_GROUP_RESPONSE__INIT;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    const struct call_report last = request->last_call != NULL
                                        ? service_read_call(request->last_call)
                                        : (struct call_report){0};
    scheduler_leave_group(node, request->key, request->request_id, request->device,
                          request->last_call != NULL ? &last : NULL);
    rpc_call_reply(call, &response.base);
}

void handle_report_done(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ReportDoneRequest *request = (const void *)message;
    const Muster__V1__ReportDoneResponse response = MUSTER__V1__REPORT_DONE_RESPONSE__INIT;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    scheduler_report_done(node, request->communicator_id);
    rpc_call_reply(call, &response.base);
}

static muster_status read_terms(const Muster__V1__CompleteInstanceRequest *request,
                                struct instance_terms *terms, muster_error *error)
{
    struct arguments *arguments = &terms->arguments;
    const struct {
        const char *field;
        const char *value;
        char *to;
    } words[] = {{"operation", request->operation, arguments->operation},
                 {"dtype", request->dtype, arguments->dtype},
                 {"reduction", request->reduction, arguments->reduction},
                 {"implementation", request->implementation, arguments->algorithm}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_check_name(words[i].field, words[i].value, ARGUMENT_WORD_BYTES, error) !=
            MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
        text_copy(words[i].to, ARGUMENT_WORD_BYTES + 1, words[i].value);
    }
    if (request->n_shape > LIMIT_DIMENSIONS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "shape has %zu dimensions; the limit is %d", request->n_shape,
                         LIMIT_DIMENSIONS);
    for (terms->dimensions = 0; terms->dimensions < request->n_shape; terms->dimensions++)
        terms->shape[terms->dimensions] = request->shape[terms->dimensions];
    return MUSTER_OK;
}

void handle_complete_instance(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__CompleteInstanceRequest *request = (const void *)message;
    struct node *node = service_find_node(context, call, request->lease);
    if (node == NULL)
        return;
    struct instance_request instance = {
        .communicator_id = request->communicator_id,
        .device = request->device,
        .key = request->key,
        .is_source = request->is_source,
        .timeout_ms = request->timeout_ms,
        .max_wait_ms = service_max_wait_ms(call),
    };
    struct waiter *waiter = NULL;
    muster_error error;
    muster_status status = read_terms(request, &instance.terms, &error);
    if (status == MUSTER_OK)
        status = scheduler_complete_instance(node, &instance, call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

void answer_instance(void *context UNUSED, void *caller, const struct instance *instance)
{
    struct instance_terms terms = instance->terms;
    Muster__V1__CompleteInstanceResponse response = MUSTER__V1__COMPLETE_INSTANCE_RESPONSE__INIT;
    response.operation = terms.arguments.operation;
    response.dtype = terms.arguments.dtype;
    response.reduction = terms.arguments.reduction;
    response.implementation = terms.arguments.algorithm;
    response.source_rank = terms.arguments.root;
    response.shape = terms.shape;
    response.n_shape = terms.dimensions;
    rpc_call_reply(caller, &response.base);
}
