#include "server/parameters/serve/acceptor.h"

#include <muster/comm.h>
#include <muster/kv.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/serve/checkpointer.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/expected_workers.h"
#include "server/parameters/serve/steps.h"
#include "server/parameters/serve/worker_connection.h"

enum {
    WAKEUP_WAIT_MS = 500,
    BUSY_WAIT_MS = 20
};

static void join_ended_threads(struct parameter_server *server)
{
    for (;;) {
        pthread_mutex_lock(&server->mutex);
        struct worker_connection *connection = list_pop(&server->ended);
        pthread_mutex_unlock(&server->mutex);
        if (connection == NULL)
            return;
        pthread_join(connection->thread, NULL);
        free(connection);
    }
}

static bool has_room(struct parameter_server *server)
{
    pthread_mutex_lock(&server->mutex);
    /* Allow two connections for each worker, whose new one may come before its old one has
     * ended. */
    const bool is_roomy = server->pairings < LIMIT_PAIRINGS && !server->is_leaving &&
                          server->connections.count < 2 * LIMIT_PARAMETER_WORKERS;
    pthread_mutex_unlock(&server->mutex);
    return is_roomy;
}

static void start_connection(struct parameter_server *server, const char *connect_request)
{
    muster_error error;
    struct worker_connection *connection = calloc(1, sizeof *connection);
    if (connection == NULL)
        return;
    connection->server = server;
    TEXT_COPY(connection->connect_request.text, connect_request);
    pthread_mutex_lock(&server->mutex);
    if (thread_start(&connection->thread, "muster-worker", worker_connection_run, connection,
                     &error) == MUSTER_OK) {
        list_append(&server->connections, &connection->in_server, connection);
        server->pairings++;
    } else {
        log_write(server->options.log, LOG_LEVEL_WARNING, "parameters: %s", error.message);
        free(connection);
    }
    pthread_mutex_unlock(&server->mutex);
}

/* Starts a connection for each request, and returns false if some must wait. The wakeup key is
 * deleted before the requests are listed, so a request that comes too late for the list sets the
 * key again. */
static bool accept_requests(struct parameter_server *server)
{
    muster_keys *connect_requests = NULL;
    if (muster_kv_delete(server->node, parameter_wakeup_key(server->server_id).text, NULL, NULL) ==
        MUSTER_OK)
        muster_kv_list(server->node, parameter_connect_prefix(server->server_id).text,
                       &connect_requests, NULL);
    size_t accepted = 0;
    while (connect_requests != NULL && accepted < connect_requests->count && has_room(server) &&
           muster_kv_delete(server->node, connect_requests->keys[accepted], NULL, NULL) ==
               MUSTER_OK)
        start_connection(server, connect_requests->keys[accepted++]);
    const bool is_done = connect_requests != NULL && accepted == connect_requests->count;
    muster_keys_free(connect_requests);
    return is_done;
}

/* Whether to ask the scheduler about workers that have no connection. A connection shows when its
 * worker ends, but only the scheduler knows about the end of any other worker. */
static bool waits_for_unconnected_worker(const struct parameter_server *server)
{
    bool is_any_unconnected = false;
    for (size_t i = 0; i < server->worker_table.count; i++)
        is_any_unconnected |= server->worker_table.workers[i]->connection == NULL;
    return is_any_unconnected &&
           (server->counters.waiting > 0 || server->worker_table.count == LIMIT_PARAMETER_WORKERS);
}

static void *run_acceptor(void *context)
{
    struct parameter_server *server = context;
    int64_t review_ms = 0;
    for (bool is_done = true, is_leaving = false; !is_leaving;) {
        const muster_status woken =
            is_done ? muster_kv_get(server->node, parameter_wakeup_key(server->server_id).text,
                                    WAKEUP_WAIT_MS, NULL, NULL)
                    : MUSTER_OK;
        if (woken == MUSTER_OK)
            is_done = accept_requests(server);
        join_ended_threads(server);
        /* Clear the key here and not on the checkpointer's thread, because `node` may change while
         * that thread runs. */
        if (pthread_mutex_trylock(&server->disk_mutex) == 0) {
            checkpointer_clear_unstored_key(server);
            pthread_mutex_unlock(&server->disk_mutex);
        }

        pthread_mutex_lock(&server->mutex);
        const bool is_failing = woken != MUSTER_OK && woken != MUSTER_DEADLINE_EXCEEDED;
        const int64_t pause_ms = clock_now_ms() + (is_failing ? WAKEUP_WAIT_MS : BUSY_WAIT_MS);
        while (!server->is_leaving && (is_failing || !is_done) &&
               thread_condition_wait(&server->background_wakeup, &server->mutex, pause_ms))
            continue;
        is_leaving = server->is_leaving;
        const bool needs_review =
            waits_for_unconnected_worker(server) && clock_now_ms() >= review_ms;
        pthread_mutex_unlock(&server->mutex);
        if (needs_review && !is_leaving &&
            expected_workers_refresh(server, false, NULL) == MUSTER_OK)
            review_ms = clock_now_ms() + WAKEUP_WAIT_MS;
    }
    return NULL;
}

muster_status acceptor_start(struct parameter_server *server, muster_node *node,
                             muster_error *error)
{
    if (!random_fill(&server->server_id, sizeof server->server_id))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    server->server_id |= 1;
    server->node = node;
    const muster_status status =
        thread_start(&server->acceptor, "muster-accept", run_acceptor, server, error);
    if (status != MUSTER_OK)
        server->node = NULL;
    return status;
}

void acceptor_stop(struct parameter_server *server)
{
    pthread_mutex_lock(&server->mutex);
    server->is_leaving = true;
    pthread_cond_broadcast(&server->background_wakeup);
    LIST_EACH (struct worker_connection, connection, &server->connections, in_server)
        muster_comm_abort(connection->pair, "the server is leaving");
    pthread_mutex_unlock(&server->mutex);
    muster_kv_set(server->node, parameter_wakeup_key(server->server_id).text, "", 0, NULL);
    pthread_join(server->acceptor, NULL);

    pthread_mutex_lock(&server->mutex);
    while (server->connections.count > 0)
        pthread_cond_wait(&server->connection_wakeup, &server->mutex);
    for (size_t i = 0; i < server->worker_table.count; i++)
        server->worker_table.workers[i]->is_expected = false;
    steps_review(server);
    server->is_leaving = false;
    pthread_mutex_unlock(&server->mutex);
    join_ended_threads(server);
    server->node = NULL;
}
