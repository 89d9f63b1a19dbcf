#include "server/service/service_parts.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"

#define NODES (RPC_KIND(IDENTITY_NODE) | RPC_KIND(IDENTITY_SERVER))
#define ADMINS RPC_KIND(IDENTITY_ADMIN)

static const struct rpc_route routes[] = {
    {&method_heartbeat, NODES, handle_heartbeat},
    {&method_register, NODES, handle_register},
    {&method_complete_group, NODES, handle_complete_group},
    {&method_complete_instance, NODES, handle_complete_instance},
    {&method_list_members, NODES, handle_list_members},
    {&method_leave_group, NODES, handle_leave_group},
    {&method_finish, NODES, handle_finish},
    {&method_watch_events, NODES, handle_watch_events},
    {&method_abort, NODES, handle_abort},
    {&method_report_refusal, NODES, handle_report_refusal},
    {&method_list_nodes, NODES | ADMINS, handle_list_nodes},
    {&method_list_jobs, ADMINS, handle_list_jobs},
    {&method_get_job, ADMINS, handle_get_job},
};

struct scheduler *service_scheduler(struct service *service)
{
    scheduler_advance(service->scheduler, clock_now_ms());
    return service->scheduler;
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
    if (service->options.store != NULL) {
        service->options.store->stage(service->options.store, record);
        service->has_staged = true;
    }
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
        loop_at(service->timer, due_ms);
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

struct service *service_new(struct event_base *loop, int fd, const struct service_options *options)
{
    struct service *service = calloc(1, sizeof *service);
    if (service == NULL) {
        descriptor_close(fd);
        return NULL;
    }
    service->options = *options;
    service->loop = loop;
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
    });
    service->server = rpc_server_new(loop, fd,
                                     &(struct rpc_server_options){
                                         .tls = options->tls,
                                         .log = options->log,
                                         .routes = routes,
                                         .route_count = COUNT_OF(routes),
                                         .context = service,
                                         .before_sending = before_sending,
                                     });
    if (service->timer == NULL || service->scheduler == NULL || service->server == NULL) {
        service_free(service);
        return NULL;
    }
    return service;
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
