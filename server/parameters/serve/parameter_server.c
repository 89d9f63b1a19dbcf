#include "server/parameters/serve/parameter_server.h"

#include <inttypes.h>
#include <muster/job.h>
#include <muster/kv.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/thread.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/core/shard_set.h"
#include "server/parameters/serve/acceptor.h"
#include "server/parameters/serve/checkpointer.h"
#include "server/parameters/serve/checkpoints.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/counters.h"
#include "server/parameters/serve/server_state.h"
#include "server/parameters/serve/steps.h"

static void announce_recovery(const struct parameter_server *server)
{
    size_t count = 0;
    uint64_t step = UINT64_MAX;
    for (size_t i = 0; i < SHARDS; i++) {
        const struct shard *shard = server->shard_set.shards[i];
        count += shard != NULL;
        step = shard != NULL ? MIN(step, shard->step) : step;
    }
    if (count > 0)
        log_write(server->options.log, LOG_LEVEL_INFO,
                  "parameters: recovered %zu shards at step %" PRIu64, count, step);
}

muster_status parameter_server_new(const struct parameter_server_options *options,
                                   struct parameter_server **out, muster_error *error)
{
    struct parameter_server *server = calloc(1, sizeof *server);
    if (server == NULL)
        return error_no_memory(error);
    server->options = *options;
    server->budget.limit_bytes = (size_t)options->memory_bytes;
    server->published_rank = -1;
    server->spares_due_ms = DEADLINE_NEVER;
    pthread_mutex_init(&server->disk_mutex, NULL);
    pthread_mutex_init(&server->mutex, NULL);
    thread_condition_init(&server->connection_wakeup);
    thread_condition_init(&server->background_wakeup);

    muster_status status = MUSTER_OK;
    if (options->state != NULL)
        status = checkpoints_open(&server->checkpoints, options->state, &server->budget,
                                  options->log, &server->shard_set, error);
    if (status == MUSTER_OK) {
        server->lost_steps.has_damage = server->checkpoints.has_damage;
        announce_recovery(server);
        status =
            thread_start(&server->checkpointer, "muster-save", checkpointer_run, server, error);
    }
    server->has_checkpointer = status == MUSTER_OK;
    if (status == MUSTER_OK)
        *out = server;
    else
        parameter_server_free(server);
    return status;
}

void parameter_server_free(struct parameter_server *server)
{
    if (server == NULL)
        return;
    pthread_mutex_lock(&server->mutex);
    server->is_ending = true;
    pthread_cond_broadcast(&server->background_wakeup);
    pthread_mutex_unlock(&server->mutex);
    if (server->has_checkpointer)
        pthread_join(server->checkpointer, NULL);
    shard_set_fini(&server->shard_set);
    pthread_cond_destroy(&server->background_wakeup);
    pthread_cond_destroy(&server->connection_wakeup);
    pthread_mutex_destroy(&server->mutex);
    pthread_mutex_destroy(&server->disk_mutex);
    free(server);
}

void parameter_server_suspend(struct parameter_server *server)
{
    /* If this fails, the node has failed too, and the scheduler removes a failed node's routes. */
    if (server->published_rank >= 0)
        muster_route_delete(server->node, parameter_route(server->published_rank).text, NULL);
    server->published_rank = -1;

    pthread_mutex_lock(&server->disk_mutex);
    pthread_mutex_lock(&server->mutex);
    server->layout = 0;
    server->spares_due_ms = DEADLINE_NEVER;
    LIST_EACH (struct worker_connection, connection, &server->connections, in_server)
        connection->claim[0] = '\0';
    steps_withdraw_all(server);
    pthread_mutex_unlock(&server->mutex);
    pthread_mutex_unlock(&server->disk_mutex);
    server->counters.shards = 0;
}

muster_status parameter_server_leave(struct parameter_server *server, muster_error *error)
{
    parameter_server_suspend(server);
    pthread_mutex_lock(&server->disk_mutex);
    /* A server without shards of its own holds only copies that other servers have stored. */
    const muster_status status =
        index_range_size(server->own) > 0 ? checkpointer_save(server, error) : MUSTER_OK;
    server->has_failed_to_save = status != MUSTER_OK;
    if (server->node != NULL)
        checkpointer_clear_unstored_key(server);
    pthread_mutex_unlock(&server->disk_mutex);
    if (server->node != NULL && status == MUSTER_OK && server->has_had_workers)
        muster_kv_set(server->node, parameter_stored_key(server->server_id).text, "", 0, NULL);
    if (server->node != NULL)
        acceptor_stop(server);
    server->has_listed_workers = false;
    return status;
}

void parameter_server_write_metrics(struct parameter_server *server, struct metrics_page *page)
{
    const struct parameter_counters *counters = &server->counters;
    const struct {
        const char *name;
        const char *help;
        uint64_t value;
    } families[] = {
        {"muster_parameter_step", "The highest step that was applied.", counters->step},
        {"muster_parameter_shards", "Shards that are being served.", counters->shards},
        {"muster_parameter_workers", "Workers that steps wait for.", counters->workers},
        {"muster_parameter_waiting_pushes", "Pushes that wait for others.", counters->waiting},
        {"muster_parameter_memory_bytes", "Taken of --parameter-memory.",
         server->budget.used_bytes},
        {"muster_parameter_pushes_total", "Pushes that were applied.", counters->pushes},
        {"muster_parameter_late_pushes_total", "Pushes that came after their step.",
         counters->uncounted_pushes},
        {"muster_parameter_refusals_total", "Requests that were refused.", counters->refusals},
        {"muster_parameter_laggards_total", "Workers that a step timeout left behind.",
         counters->laggards},
        {"muster_parameter_lost_steps_total", "Steps that no checkpoint had.",
         counters->lost_steps},
        {"muster_parameter_received_bytes_total", "Ids and values from workers.",
         counters->received_bytes},
        {"muster_parameter_sent_bytes_total", "Values to workers.", counters->sent_bytes},
        {"muster_parameter_moved_shards_total", "Shards taken over from other servers.",
         counters->moved_shards},
        {"muster_parameter_checkpoints_total", "Whole checkpoints written.", counters->checkpoints},
        {"muster_parameter_failed_checkpoints_total", "Whole checkpoints that could not be.",
         counters->failed_checkpoints},
    };
    for (size_t i = 0; i < COUNT_OF(families); i++)
        metrics_add_single(page, families[i].name, families[i].help, (double)families[i].value);
}
