#include "server/scheduler/rpc/service.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/macros.h"
#include "common/base/random.h"
#include "common/net/loop.h"
#include "common/net/tls.h"
#include "common/rpc/server.h"
#include "common/trust/revocations.h"
#include "server/ops/grpc_services.h"
#include "server/relay/relay.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/membership/revocation.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/rpc/group_calls.h"
#include "server/scheduler/rpc/job_calls.h"
#include "server/scheduler/rpc/launcher_calls.h"
#include "server/scheduler/rpc/method_table.h"
#include "server/scheduler/rpc/node_calls.h"
#include "server/scheduler/rpc/operator_log.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/value_calls.h"
#include "server/scheduler/store/records.h"
#include "server/scheduler/store/store.h"

static void stop(struct service *service)
{
    event_base_loopbreak(service->loop);
}

static void fill_random(void *context, uint8_t *bytes, size_t size)
{
    struct service *service = context;
    /* A guessable lease must never be sent. Once `failure` is set, the service sends nothing
     * more. */
    if (!random_fill(bytes, size)) {
        tls_library_error(&service->failure, "make a secret");
        stop(service);
    }
}

static void take_record(void *context, const struct record *record)
{
    struct service *service = context;
    operator_log_write(service->options.log, record);
    if (record->kind == RECORD_EVENT && record->change == RECORD_NOTABLE)
        service->counters.events[((const struct job_event *)record->item)->type]++;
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

static void count_call(void *context, const struct rpc_route *route, muster_status status)
{
    struct service_counters *counters = &((struct service *)context)->counters;
    if (route != NULL)
        counters->calls[route - service_routes]++;
    counters->outcomes[status >= 0 && status <= MUSTER_UNAUTHENTICATED ? status : MUSTER_UNKNOWN]++;
}

static void commit(struct service *service)
{
    struct store *store = service->options.store;
    const int64_t started_ns = clock_now_ns();
    if (store->commit(store, &service->failure) != MUSTER_OK)
        stop(service);
    service->counters.commits++;
    service->counters.commit_ns += clock_now_ns() - started_ns;
}

/* Called before the RPC server sends a batch of replies. It commits the staged records, and sets
 * the timer for the scheduler's next deadline. Returns false if nothing may be sent. */
static bool before_sending(void *context)
{
    struct service *service = context;
    if (service->has_staged && service->failure.status == MUSTER_OK)
        commit(service);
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
    service->grpc_services = grpc_services_new(service_routes, service_route_count);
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
        .placed = answer_placed,
        .still_waiting = answer_still_waiting,
        .launch_failed = answer_launch_failed,
        .launch_succeeded = answer_launch_succeeded,
    });
    const muster_status status =
        service->grpc_services != NULL && service->timer != NULL && service->scheduler != NULL
            ? restore(service, error)
            : error_no_memory(error);
    if (status == MUSTER_OK)
        *out = service;
    else
        service_free(service);
    return status;
}

static bool is_revoked(const void *revocations, const char *certificate)
{
    return revocations_has_id(revocations, certificate);
}

static void evict_revoked(struct service *service, const struct credentials *credentials)
{
    if (credentials != NULL && credentials->revocations.count > 0)
        scheduler_revoke(service_scheduler(service), is_revoked, &credentials->revocations);
}

/* Nodes are evicted before the server gets the new credentials, so that each is told why on the
 * connection that is about to close. */
void service_renew(void *context, struct credentials *credentials)
{
    struct service *service = context;
    evict_revoked(service, credentials);
    /* A certificate also counts as revoked if its issuer is. Only the node's connection knows that
     * issuer, so ask the RPC server. */
    struct revocations through_issuers =
        rpc_server_list_revoked(service->server, &credentials->revocations);
    if (through_issuers.count > 0)
        scheduler_revoke(service_scheduler(service), is_revoked, &through_issuers);
    revocations_fini(&through_issuers);
    rpc_server_renew(service->server, credentials);
    rpc_server_flush_soon(service->server);
}

muster_status service_listen(struct service *service, int fd, struct credentials *credentials,
                             muster_error *error)
{
    service->server = rpc_server_new(service->loop, fd,
                                     &(struct rpc_server_options){
                                         .credentials = credentials,
                                         .reserved_files = relay_files(service->options.relay),
                                         .log = service->options.log,
                                         .routes = service_routes,
                                         .route_count = service_route_count,
                                         .context = service,
                                         .before_sending = before_sending,
                                         .ended = count_call,
                                     });
    if (service->server == NULL)
        return error_no_memory(error);
    evict_revoked(service, credentials);
    loop_soon(service->timer);
    return MUSTER_OK;
}

void service_free(struct service *service)
{
    if (service == NULL)
        return;
    grpc_services_close(service->grpc_services);
    rpc_server_free(service->server);
    scheduler_free(service->scheduler);
    grpc_services_free(service->grpc_services);
    loop_event_free(service->timer);
    free(service);
}

muster_status service_check(const struct service *service, muster_error *error)
{
    return service->failure.status != MUSTER_OK ? error_copy(error, &service->failure) : MUSTER_OK;
}
