#include "server/scheduler/rpc/method_table.h"

#include <assert.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/log.h"
#include "common/base/macros.h"
#include "common/pki/identity.h"
#include "common/protocol/parameters/parameter_prefix.h"
#include "common/protocol/scheduler/methods.h"
#include "server/ops/grpc_services.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/rpc/admin_calls.h"
#include "server/scheduler/rpc/group_calls.h"
#include "server/scheduler/rpc/job_calls.h"
#include "server/scheduler/rpc/launcher_calls.h"
#include "server/scheduler/rpc/network_calls.h"
#include "server/scheduler/rpc/node_calls.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/status_calls.h"
#include "server/scheduler/rpc/value_calls.h"
#include "server/scheduler/store/store.h"

#define NODES (RPC_KIND(IDENTITY_NODE) | RPC_KIND(IDENTITY_SERVER))
#define ADMINS RPC_KIND(IDENTITY_ADMIN)
#define ALL_KINDS (NODES | ADMINS | RPC_KIND(IDENTITY_SCHEDULER) | RPC_KIND(IDENTITY_CLIENT))

/* Defines a handler that refuses its call while the disk is nearly full. It is for calls that would
 * only add to the store. Other calls are served for as long as writes succeed. */
#define WITH_ROOM(name)                                                                            \
    static void name##_with_room(void *service, struct rpc_call *call,                             \
                                 const ProtobufCMessage *request)                                  \
    {                                                                                              \
        if (has_room(service, call))                                                               \
            handle_##name(service, call, request);                                                 \
    }

static bool has_room(struct service *service, struct rpc_call *call)
{
    struct store *store = service->options.store;
    muster_error error;
    if (store == NULL || store->check_room(store, &error) == MUSTER_OK)
        return true;
    log_refusal(service->options.log, "%s", error.message);
    rpc_call_finish(call, &error);
    return false;
}

WITH_ROOM(send_event)
WITH_ROOM(log)
WITH_ROOM(add_value)
WITH_ROOM(append_value)

/* Whether the change is one of the short routes and values through which workers and parameter
 * servers find each other. These are allowed on a full disk, because a running job needs them to
 * recover from a restart. */
static bool is_for_recovery(const char *key, size_t value_bytes)
{
    return strncmp(key, PARAMETER_PREFIX, strlen(PARAMETER_PREFIX)) == 0 &&
           value_bytes <= LIMIT_RECOVERY_VALUE_BYTES;
}

static void register_route_with_room(void *service, struct rpc_call *call,
                                     const ProtobufCMessage *message)
{
    const Muster__V1__RegisterRouteRequest *request = (const void *)message;
    if (is_for_recovery(request->name, strlen(request->address)) || has_room(service, call))
        handle_register_route(service, call, message);
}

static void set_value_with_room(void *service, struct rpc_call *call,
                                const ProtobufCMessage *message)
{
    const Muster__V1__SetValueRequest *request = (const void *)message;
    if (is_for_recovery(request->key, request->value.len) || has_room(service, call))
        handle_set_value(service, call, message);
}

static void compare_and_set_with_room(void *service, struct rpc_call *call,
                                      const ProtobufCMessage *message)
{
    const Muster__V1__CompareAndSetRequest *request = (const void *)message;
    if (is_for_recovery(request->key, request->value.len) || has_room(service, call))
        handle_compare_and_set(service, call, message);
}

/* While the disk is full, a live run may still get its replacements, but no new run starts. */
static void register_with_room(void *service, struct rpc_call *call,
                               const ProtobufCMessage *request)
{
    struct run *run;
    const bool is_live = scheduler_find_run(service_scheduler(service), rpc_call_identity(call),
                                            ((const Muster__V1__RegisterRequest *)request)->job, "",
                                            &run, NULL) == MUSTER_OK &&
                         run_is_live(run);
    if (is_live || has_room(service, call))
        handle_register(service, call, request);
}

GRPC_SERVICES_HANDLERS(struct service)

const struct rpc_route service_routes[] = {
    {&method_heartbeat, NODES, handle_heartbeat},
    {&method_register, NODES, register_with_room},
    {&method_launch, NODES, handle_launch},
    {&method_report_processes, NODES, handle_report_processes},
    {&method_complete_group, NODES, handle_complete_group},
    {&method_complete_instance, NODES, handle_complete_instance},
    {&method_list_members, NODES, handle_list_members},
    {&method_leave_group, NODES, handle_leave_group},
    {&method_report_done, NODES, handle_report_done},
    {&method_leave, NODES, handle_leave_job},
    {&method_finish, NODES, handle_finish},
    {&method_watch_events, NODES, handle_watch_events},
    {&method_abort, NODES, handle_abort},
    {&method_fail, NODES, handle_fail},
    {&method_report_refusal, NODES, handle_report_refusal},
    {&method_signal_peer, NODES, handle_signal_peer},
    {&method_send_event, NODES, send_event_with_room},
    {&method_log, NODES, log_with_room},
    {&method_barrier, NODES, handle_barrier},
    {&method_register_route, NODES, register_route_with_room},
    {&method_lookup_route, NODES, handle_lookup_route},
    {&method_delete_route, NODES, handle_delete_route},
    {&method_describe_scheduler, NODES | ADMINS, handle_describe_scheduler},
    {&method_list_nodes, NODES | ADMINS, handle_list_nodes},
    {&method_set_value, NODES | ADMINS, set_value_with_room},
    {&method_get_value, NODES | ADMINS, handle_get_value},
    {&method_wait_value, NODES | ADMINS, handle_wait_value},
    {&method_add_value, NODES | ADMINS, add_value_with_room},
    {&method_append_value, NODES | ADMINS, append_value_with_room},
    {&method_compare_and_set, NODES | ADMINS, compare_and_set_with_room},
    {&method_delete_value, NODES | ADMINS, handle_delete_value},
    {&method_list_keys, NODES | ADMINS, handle_list_keys},
    {&method_list_jobs, ADMINS, handle_list_jobs},
    {&method_get_job, ADMINS, handle_get_job},
    {&method_abort_job, ADMINS, handle_abort_job},
    {&method_evict_node, ADMINS, handle_evict_node},
    {&method_scale_job, ADMINS, handle_scale_job},
    {&method_cancel_scaling, ADMINS, handle_cancel_scaling},
    {&method_list_events, ADMINS, handle_list_events},
    {&method_list_logs, ADMINS, handle_list_logs},
    {&method_list_routes, ADMINS, handle_list_routes},
    GRPC_SERVICES_ROUTES(ALL_KINDS),
};

const size_t service_route_count = COUNT_OF(service_routes);

static_assert(COUNT_OF(service_routes) <= MOST_METHODS, "each has a counter");
