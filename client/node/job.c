/* The public calls for barriers, routes, the list of nodes and the log. */
#include <muster/job.h>

#include <string.h>

#include "client/node/node_state.h"
#include "client/node/service_call.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/config/settings.h"

muster_status muster_node_barrier(muster_node *node, const char *name, int32_t size,
                                  int64_t timeout_ms, muster_error *error)
{
    struct service_call call;
    service_call_init(&call, node, error);
    service_call_check_name(&call, "the name", name, LIMIT_NAME_BYTES);
    service_call_check_timeout(&call, timeout_ms);
    if (call.status == MUSTER_OK && (node->control != NULL || size < 0 || size > 1)) {
        Muster__V1__BarrierRequest request = MUSTER__V1__BARRIER_REQUEST__INIT;
        request.lease = node->lease;
        request.name = (char *)name;
        request.size = size;
        request.timeout_ms =
            timeout_ms != 0 ? timeout_ms : settings_number(&node->settings, SETTING_JOIN_TIMEOUT);
        request.request_id = call.request_id;
        service_call_make(&call, &method_barrier, &request.base, request.timeout_ms);
    }
    return service_call_fini(&call, "barrier", name);
}

static struct service_call begin_route(muster_node *node, const char *name, muster_error *error)
{
    struct service_call call;
    service_call_init(&call, node, error);
    service_call_check_name(&call, "the name", name, LIMIT_KEY_BYTES);
    return call;
}

muster_status muster_route_register(muster_node *node, const char *name, const char *address,
                                    muster_error *error)
{
    struct service_call call = begin_route(node, name, error);
    service_call_check_name(&call, "the address", address, LIMIT_KEY_BYTES);
    Muster__V1__RegisterRouteRequest request = MUSTER__V1__REGISTER_ROUTE_REQUEST__INIT;
    request.lease = service_call_lease(&call);
    request.name = (char *)name;
    request.address = (char *)address;
    request.request_id = call.request_id;
    service_call_change(&call, &method_register_route, &request.base);
    return service_call_fini(&call, "register route", name);
}

muster_status muster_route_lookup(muster_node *node, const char *name, int64_t timeout_ms,
                                  muster_route *out, muster_error *error)
{
    struct service_call call = begin_route(node, name, error);
    service_call_check_timeout(&call, timeout_ms);
    if (call.status == MUSTER_OK)
        call.status = RESULT_CHECK(out, muster_route, address, error);
    Muster__V1__LookupRouteRequest request = MUSTER__V1__LOOKUP_ROUTE_REQUEST__INIT;
    request.lease = service_call_lease(&call);
    request.name = (char *)name;
    request.timeout_ms = timeout_ms;
    const Muster__V1__Route *found =
        service_call_make(&call, &method_lookup_route, &request.base, timeout_ms);
    if (found != NULL) {
        muster_route route = {.rank = found->rank};
        TEXT_COPY(route.node_id, found->node_id);
        TEXT_COPY(route.address, found->address);
        result_give(out, &route, sizeof route);
    }
    return service_call_fini(&call, "look up route", name);
}

muster_status muster_route_delete(muster_node *node, const char *name, muster_error *error)
{
    struct service_call call = begin_route(node, name, error);
    Muster__V1__DeleteRouteRequest request = MUSTER__V1__DELETE_ROUTE_REQUEST__INIT;
    request.lease = service_call_lease(&call);
    request.name = (char *)name;
    request.request_id = call.request_id;
    service_call_change(&call, &method_delete_route, &request.base);
    return service_call_fini(&call, "delete route", name);
}

muster_status muster_node_list_colleagues(muster_node *node, muster_colleague_visitor *visit,
                                          void *context, muster_error *error)
{
    if (visit == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "list the job's nodes: visit is NULL");
    char token[32] = "";
    muster_status status;
    do {
        struct service_call call;
        service_call_init(&call, node, error);
        Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
        request.lease = service_call_lease(&call);
        request.page_token = token;
        const Muster__V1__Job *job = service_call_make(&call, &method_list_nodes, &request.base, 0);
        for (size_t i = 0; job != NULL && i < job->n_nodes; i++) {
            const Muster__V1__Node *other = job->nodes[i];
            if (other->state == MUSTER__V1__NODE_STATE__NODE_STATE_ACTIVE)
                visit(&(muster_colleague){.node_id = other->node_id,
                                          .role = (int32_t)other->role,
                                          .rank = other->rank,
                                          .is_departing = other->is_departing},
                      context);
        }
        TEXT_COPY(token, job != NULL ? job->next_page_token : "");
        status = service_call_fini(&call, "list the job's nodes", NULL);
    } while (token[0] != '\0');
    return status;
}

muster_status muster_node_log(muster_node *node, const char *line, muster_error *error)
{
    size_t size = line != NULL ? strlen(line) : 1;
    size -= line != NULL && size > 0 && line[size - 1] == '\n';
    size -= line != NULL && size > 0 && line[size - 1] == '\r';
    struct service_call call;
    service_call_init(&call, node, error);
    service_call_check_bytes(&call, "the line", line, size, LIMIT_LOG_LINE_BYTES);
    if (call.status == MUSTER_OK && line != NULL) {
        char text[LIMIT_LOG_LINE_BYTES + 1] = "";
        char escaped[LIMIT_LOG_LINE_BYTES + 1];
        text_copy(text, size + 1, line);
        text_escape(escaped, sizeof escaped, text);
        Muster__V1__LogRequest request = MUSTER__V1__LOG_REQUEST__INIT;
        request.lease = node->lease;
        request.message = text_is_utf8((const uint8_t *)text, size) ? text : escaped;
        request.request_id = call.request_id;
        service_call_change(&call, &method_log, &request.base);
    }
    return service_call_fini(&call, "log a line", NULL);
}

const char *muster_node_processor_name(const muster_node *node)
{
    return node != NULL ? node->locality : "";
}
