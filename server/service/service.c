#include "server/service/service_parts.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "server/store/records.h"

#define NODES (RPC_KIND(IDENTITY_NODE) | RPC_KIND(IDENTITY_SERVER))
#define ADMINS RPC_KIND(IDENTITY_ADMIN)

/* These would only add to the store. The rest go on for as long as the disk takes anything. */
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
WITH_ROOM(register_route)
WITH_ROOM(set_value)
WITH_ROOM(add_value)
WITH_ROOM(append_value)
WITH_ROOM(compare_and_set)

/* A job that is running may still get its replacements. */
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

static const struct rpc_route routes[] = {
    {&method_heartbeat, NODES, handle_heartbeat},
    {&method_register, NODES, register_with_room},
    {&method_complete_group, NODES, handle_complete_group},
    {&method_complete_instance, NODES, handle_complete_instance},
    {&method_list_members, NODES, handle_list_members},
    {&method_leave_group, NODES, handle_leave_group},
    {&method_report_done, NODES, handle_report_done},
    {&method_leave, NODES, handle_leave},
    {&method_finish, NODES, handle_finish},
    {&method_watch_events, NODES, handle_watch_events},
    {&method_abort, NODES, handle_abort},
    {&method_report_refusal, NODES, handle_report_refusal},
    {&method_send_event, NODES, send_event_with_room},
    {&method_log, NODES, log_with_room},
    {&method_barrier, NODES, handle_barrier},
    {&method_register_route, NODES, register_route_with_room},
    {&method_lookup_route, NODES, handle_lookup_route},
    {&method_delete_route, NODES, handle_delete_route},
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
};

int64_t service_now_ms(const struct service *service)
{
    return clock_now_ms() + service->calendar_offset_ms;
}

struct scheduler *service_scheduler(struct service *service)
{
    scheduler_advance(service->scheduler, service_now_ms(service));
    return service->scheduler;
}

void service_reply(struct rpc_call *call, const ProtobufCMessage *response,
                   const muster_error *error, muster_status status)
{
    if (status == MUSTER_OK)
        rpc_call_reply(call, response);
    else
        rpc_call_finish(call, error);
}

static void stop(struct service *service)
{
    event_base_loopbreak(service->loop);
}

static void fill_random(void *context, uint8_t *bytes, size_t size)
{
    struct service *service = context;
    /* A guessable lease must never leave, and after this failure nothing does. */
    if (!random_fill(bytes, size)) {
        tls_library_error(&service->failure, "make a secret");
        stop(service);
    }
}

static void take_record(void *context, const struct record *record)
{
    struct service *service = context;
    journal_write(service->options.log, record);
    if (service->options.store == NULL || service->failure.status != MUSTER_OK)
        return;
    service->has_staged = true;
    if (records_stage(service->options.store, record, &service->failure) != MUSTER_OK)
        stop(service);
}

static void end_call(void *context UNUSED, void *caller, const muster_error *error)
{
    rpc_call_finish(caller, error);
}

static bool before_sending(void *context)
{
    struct service *service = context;
    struct store *store = service->options.store;
    if (service->has_staged && service->failure.status == MUSTER_OK &&
        store->commit(store, &service->failure) != MUSTER_OK)
        stop(service);
    service->has_staged = false;

    const int64_t due_ms = scheduler_next_due_ms(service->scheduler);
    if (due_ms != service->timer_due_ms)
        loop_at(service->timer,
                due_ms != DEADLINE_NEVER ? due_ms - service->calendar_offset_ms : due_ms);
    service->timer_due_ms = due_ms;
    return service->failure.status == MUSTER_OK;
}

static void on_timer(int fd UNUSED, short events UNUSED, void *context)
{
    struct service *service = context;
    service->timer_due_ms = DEADLINE_NEVER;
    service_scheduler(service);
    rpc_server_flush_soon(service->server);
}

static muster_status restore(struct service *service, muster_error *error)
{
    const struct service_options *options = &service->options;
    if (options->store == NULL)
        return MUSTER_OK;
    const muster_status status = records_load(options->store, service_scheduler(service), error);
    if (status != MUSTER_OK)
        return status;
    LIST_EACH (const struct job, job, scheduler_jobs(service->scheduler), in_scheduler) {
        const struct run *run = list_last(&job->runs);
        if (run_is_live(run))
            log_write(options->log, LOG_LEVEL_INFO, "job \"%s\": restored, %s, with %zu nodes",
                      job->name, run_state_name(run->state), run->nodes.count);
    }
    return MUSTER_OK;
}

muster_status service_new(struct event_base *loop, const struct service_options *options,
                          struct service **out, muster_error *error)
{
    struct service *service = calloc(1, sizeof *service);
    if (service == NULL)
        return error_no_memory(error);
    service->options = *options;
    service->loop = loop;
    service->calendar_offset_ms = clock_calendar_offset_ms();
    service->timer = evtimer_new(loop, on_timer, service);
    service->scheduler = scheduler_new(&(struct scheduler_effects){
        .context = service,
        .random = fill_random,
        .record = take_record,
        .group_formed = answer_group_formed,
        .finished = answer_finished,
        .pushed = answer_event,
        .ended = end_call,
        .instance_resolved = answer_instance,
        .found = answer_found,
        .passed = answer_passed,
    });
    const muster_status status = service->timer != NULL && service->scheduler != NULL
                                     ? restore(service, error)
                                     : error_no_memory(error);
    if (status == MUSTER_OK)
        *out = service;
    else
        service_free(service);
    return status;
}

muster_status service_listen(struct service *service, int fd, muster_error *error)
{
    service->server = rpc_server_new(service->loop, fd,
                                     &(struct rpc_server_options){
                                         .tls = service->options.tls,
                                         .log = service->options.log,
                                         .routes = routes,
                                         .route_count = COUNT_OF(routes),
                                         .context = service,
                                         .before_sending = before_sending,
                                     });
    if (service->server == NULL)
        return error_no_memory(error);
    loop_soon(service->timer);
    return MUSTER_OK;
}

void service_free(struct service *service)
{
    if (service == NULL)
        return;
    rpc_server_free(service->server);
    scheduler_free(service->scheduler);
    loop_event_free(service->timer);
    free(service);
}

muster_status service_check(const struct service *service, muster_error *error)
{
    return service->failure.status != MUSTER_OK ? error_copy(error, &service->failure) : MUSTER_OK;
}
