#include "server/federation/rpc/parts.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/ops/grpc_services.h"

/* Of the memory budget, the program takes its part. Half of the rest goes to connections, and half
 * to the buffers of those that are moving a model. Those are generous, which leaves room for long
 * requests: half-received ones, and the heads of uploads. */
enum {
    PROGRAM_BYTES = 16 * MIB,
    CONNECTION_BYTES = 128 * KIB,
    TRANSFER_BYTES = 1 * MIB,
    MOST_TRANSFERS = 256,
    OWN_FILES = 2 * LIMIT_KEPT_MODELS + 4 * LIMIT_SERVERS
};

bool front_is_closed(const struct front *front, struct answer *out)
{
    if (front->view.safe_mode[0] != '\0')
        *out = answer_of(VERDICT_SAFE_MODE, SAFE_MODE_RETRY_MS, "%s", front->view.safe_mode);
    return front->view.safe_mode[0] != '\0';
}

bool front_lets_in(const struct front *front, struct rpc_call *call)
{
    const char *own = front->options.job;
    const char *job = rpc_call_identity(call)->job;
    if (job[0] == '\0' || strcmp(job, own) == 0)
        return true;
    muster_error error;
    error_set(&error, MUSTER_PERMISSION_DENIED,
              "the certificate is confined to job \"%s\", and this server has %s", job,
              own[0] != '\0' ? "another" : "no --job");
    rpc_call_finish(call, &error);
    return false;
}

/* Those of the first ledger are the past. */
static void count_attempts(struct front *front, bool is_first)
{
    for (size_t i = 0; i < front->ledger.history_count; i++) {
        const struct outcome *outcome = &front->ledger.history[i];
        if (outcome->attempt > front->counted_attempt && !is_first)
            front->attempts[outcome->has_succeeded]++;
        front->counted_attempt = MAX(front->counted_attempt, outcome->attempt);
    }
}

/* A visit that is told may leave its line, or go to the end of it. */
static void show_view(struct list *line)
{
    struct visit *visit = list_first(line);
    for (size_t left = line->count; left > 0; left--) {
        struct visit *next = list_next(&visit->in_line);
        if (visit->proposal == NULL)
            visit->errand->viewed(visit);
        visit = next;
    }
}

static void on_wakeup(int fd UNUSED, short events UNUSED, void *context)
{
    struct front *front = context;
    const struct view *view = &front->view;
    const uint64_t attempt = view->current.attempt;
    const enum phase phase = view->phase;
    const enum stage stage = view->stage;
    const bool had_instance = front->ledger.kept_count > 0;
    struct list answered = {0};
    const bool is_new = desk_collect(front->options.desk, &answered, &front->view, &front->ledger);
    if (is_new)
        count_attempts(front, !had_instance);
    /* Those that have waited come first. */
    if (is_new || view->current.attempt != attempt || view->phase != phase ||
        view->stage != stage) {
        show_view(&front->held);
        show_view(&front->moving);
    }
    for (struct proposal *proposal; (proposal = list_pop(&answered)) != NULL;)
        visit_hear(proposal);
}

static void on_tick(int fd UNUSED, short events UNUSED, void *front)
{
    visits_tick(front);
}

static void on_usher(int fd UNUSED, short events UNUSED, void *front)
{
    visits_seat(front);
}

static struct rpc_server *serve(struct front *front, struct event_base *loop, int fd,
                                struct credentials *credentials)
{
    const int64_t share_bytes = (front->options.memory_budget_bytes - PROGRAM_BYTES) / 2;
    const size_t connections = (size_t)MIN(share_bytes / CONNECTION_BYTES, LIMIT_CONNECTIONS);
    front->most_moving = (size_t)MIN(share_bytes / TRANSFER_BYTES, MOST_TRANSFERS);
    front->most_held = connections / 2;
    front->most_head_bytes = (size_t)share_bytes;
    return rpc_server_new(
        loop, fd,
        &(struct rpc_server_options){
            .credentials = credentials,
            .limits = {connections, .handshakes = MIN(connections / 4, LIMIT_HANDSHAKES),
                       .unparsed_bytes = (size_t)MIN(share_bytes, LIMIT_UNPARSED_BYTES)},
            .log = front->options.log,
            .routes = front_routes,
            .route_count = front_route_count,
            .context = front,
            .reserved_files = front->most_moving + OWN_FILES,
        });
}

muster_status front_new(struct event_base *loop, int fd, struct credentials *credentials,
                        const struct front_options *options, struct front **out,
                        muster_error *error)
{
    struct front *front = *out = calloc(1, sizeof *front);
    if (front == NULL) {
        close(fd);
        return error_no_memory(error);
    }
    front->options = *options;
    front->server = serve(front, loop, fd, credentials);
    front->directory = directory_new(front_routes, front_route_count);
    front->wakeup = event_new(loop, options->desk->wakeup, EV_READ | EV_PERSIST, on_wakeup, front);
    front->ticker = evtimer_new(loop, on_tick, front);
    front->usher = evtimer_new(loop, on_usher, front);
    if (options->scheduler != NULL)
        front->job_nodes =
            job_nodes_new(loop, options->scheduler, options->job, reviewers_hear, front);
    if ((options->scheduler != NULL && front->job_nodes == NULL) || front->server == NULL ||
        front->directory == NULL || front->ticker == NULL || front->usher == NULL ||
        front->wakeup == NULL || event_add(front->wakeup, NULL) != 0) {
        front_free(front);
        *out = NULL;
        return error_no_memory(error);
    }
    on_wakeup(-1, 0, front);
    return MUSTER_OK;
}

void front_free(struct front *front)
{
    if (front == NULL)
        return;
    directory_close(front->directory);
    rpc_server_free(front->server);
    directory_free(front->directory);
    job_nodes_free(front->job_nodes);
    loop_event_free(front->wakeup);
    loop_event_free(front->ticker);
    loop_event_free(front->usher);
    view_fini(&front->view);
    ledger_clear(&front->ledger);
    free(front);
}

void front_renew(struct front *front, struct credentials *credentials)
{
    rpc_server_renew(front->server, credentials);
}
