#include "server/federation/rpc/fl_service.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/net/loop.h"
#include "common/rpc/server.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/fl_call.h"
#include "server/federation/rpc/job_nodes.h"
#include "server/federation/rpc/reviewers.h"
#include "server/federation/rpc/routes.h"
#include "server/federation/rpc/service_state.h"
#include "server/ops/grpc_services.h"

/* How the memory budget is divided. PROGRAM_BYTES are for the program itself. Half of the rest goes
 * to connections, and half to the buffers of transfers. The sizes for one connection and one
 * transfer are generous, which leaves room for long requests that are half received, and for the
 * heads of uploads. */
enum {
    PROGRAM_BYTES = 16 * MIB,
    CONNECTION_BYTES = 128 * KIB,
    TRANSFER_BYTES = 1 * MIB,
    MOST_TRANSFERS = 256,
    OWN_FILES = 2 * LIMIT_KEPT_MODELS + 4 * LIMIT_SERVERS
};

/* Counts new outcomes for the metrics. Those in the first state that the service sees are from
 * before it started. */
static void count_attempts(struct fl_service *service, bool is_first)
{
    for (size_t i = 0; i < service->state.history_count; i++) {
        const struct outcome *outcome = &service->state.history[i];
        if (outcome->attempt > service->counted_attempt && !is_first)
            service->attempts[outcome->has_succeeded]++;
        service->counted_attempt = MAX(service->counted_attempt, outcome->attempt);
    }
}

/* Calls `view_changed` for the calls in a queue. A call may then leave the queue or move to its
 * end, so this visits only as many calls as were there at first. */
static void notify_view_changed(struct list *queue)
{
    struct fl_call *call = list_first(queue);
    for (size_t left = queue->count; left > 0; left--) {
        struct fl_call *next = list_next(&call->in_queue);
        if (call->proposal == NULL)
            call->ops->view_changed(call);
        call = next;
    }
}

static void on_wakeup(int fd UNUSED, short events UNUSED, void *context)
{
    struct fl_service *service = context;
    const struct replica_view *view = &service->view;
    const uint64_t attempt = view->current.attempt;
    const enum phase phase = view->phase;
    const enum stage stage = view->stage;
    const bool had_instance = service->state.kept_count > 0;
    struct list answered = {0};
    const bool is_new =
        proposal_queue_collect(service->options.queue, &answered, &service->view, &service->state);
    if (is_new)
        count_attempts(service, !had_instance);
    /* Notify the waiting calls before the newly answered ones, so that they keep their order. */
    if (is_new || view->current.attempt != attempt || view->phase != phase ||
        view->stage != stage) {
        notify_view_changed(&service->held);
        notify_view_changed(&service->transferring);
    }
    for (struct proposal *proposal; (proposal = list_pop(&answered)) != NULL;)
        fl_call_take_answer(proposal);
}

static void on_tick(int fd UNUSED, short events UNUSED, void *service)
{
    fl_calls_tick(service);
}

static void on_slot_timer(int fd UNUSED, short events UNUSED, void *service)
{
    fl_calls_assign_slots(service);
}

static struct rpc_server *serve(struct fl_service *service, struct event_base *loop, int fd,
                                struct credentials *credentials)
{
    const int64_t share_bytes = (service->options.memory_budget_bytes - PROGRAM_BYTES) / 2;
    const size_t connections = (size_t)MIN(share_bytes / CONNECTION_BYTES, LIMIT_CONNECTIONS);
    service->slot_count = (size_t)MIN(share_bytes / TRANSFER_BYTES, MOST_TRANSFERS);
    service->most_held = connections / 2;
    service->most_head_bytes = (size_t)share_bytes;
    return rpc_server_new(
        loop, fd,
        &(struct rpc_server_options){
            .credentials = credentials,
            .limits = {.connections = connections,
                       .handshakes = MIN(connections / 4, LIMIT_HANDSHAKES),
                       .unparsed_bytes = (size_t)MIN(share_bytes, LIMIT_UNPARSED_BYTES)},
            .log = service->options.log,
            .routes = fl_service_routes,
            .route_count = fl_service_route_count,
            .context = service,
            .reserved_files = service->slot_count + OWN_FILES,
        });
}

muster_status fl_service_new(struct event_base *loop, int fd, struct credentials *credentials,
                             const struct fl_service_options *options, struct fl_service **out,
                             muster_error *error)
{
    struct fl_service *service = *out = calloc(1, sizeof *service);
    if (service == NULL) {
        close(fd);
        return error_no_memory(error);
    }
    service->options = *options;
    service->server = serve(service, loop, fd, credentials);
    service->grpc_services = grpc_services_new(fl_service_routes, fl_service_route_count);
    service->wakeup =
        event_new(loop, options->queue->wakeup, EV_READ | EV_PERSIST, on_wakeup, service);
    service->ticker = evtimer_new(loop, on_tick, service);
    service->slot_timer = evtimer_new(loop, on_slot_timer, service);
    if (options->scheduler != NULL)
        service->job_nodes =
            job_nodes_new(loop, options->scheduler, options->job, reviewers_on_look_up, service);
    if ((options->scheduler != NULL && service->job_nodes == NULL) || service->server == NULL ||
        service->grpc_services == NULL || service->ticker == NULL || service->slot_timer == NULL ||
        service->wakeup == NULL || event_add(service->wakeup, NULL) != 0) {
        fl_service_free(service);
        *out = NULL;
        return error_no_memory(error);
    }
    on_wakeup(-1, 0, service);
    return MUSTER_OK;
}

void fl_service_free(struct fl_service *service)
{
    if (service == NULL)
        return;
    grpc_services_close(service->grpc_services);
    rpc_server_free(service->server);
    grpc_services_free(service->grpc_services);
    job_nodes_free(service->job_nodes);
    loop_event_free(service->wakeup);
    loop_event_free(service->ticker);
    loop_event_free(service->slot_timer);
    replica_view_fini(&service->view);
    federation_state_clear(&service->state);
    free(service);
}

void fl_service_renew(struct fl_service *service, struct credentials *credentials)
{
    rpc_server_renew(service->server, credentials);
}
