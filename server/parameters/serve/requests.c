#include "server/parameters/serve/requests.h"

#include <muster/comm.h>

#include "server/parameters/core/push.h"
#include "server/parameters/core/slice.h"
#include "server/parameters/serve/request_checks.h"
#include "server/parameters/serve/server_state.h"
#include "server/parameters/serve/steps.h"
#include "server/parameters/serve/worker_table.h"

muster_status requests_hello(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const Muster__V1__ParameterHello *hello = connection->request->hello;
    if (hello == NULL || hello->step_timeout_ms < 1 || hello->step_timeout_ms > LIMIT_DURATION_MS ||
        hello->staleness > LIMIT_STEPS ||
        MAX(hello->sure_step, hello->first_step) > connection->request->step)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the hello is malformed");
    struct worker_entry *worker =
        worker_table_find_or_add(&server->worker_table, connection->node_id);
    if (worker == NULL)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED, "it has the limit of %d workers",
                         LIMIT_PARAMETER_WORKERS);

    struct worker_connection *former = worker->connection;
    if (former != NULL && former != connection) {
        former->worker = NULL;
        former->claim[0] = '\0';
        former->push.state = PUSH_NONE;
        muster_comm_abort(former->pair, "its worker has made another link");
    }
    worker->connection = connection;
    connection->worker = worker;
    connection->session = hello->session;
    server->has_had_workers = true;
    server->is_asynchronous = hello->is_asynchronous;
    server->staleness = hello->staleness;
    server->step_timeout_ms = hello->step_timeout_ms;
    steps_handle_hello(connection);
    steps_review(server);
    return MUSTER_OK;
}

muster_status requests_read(struct worker_connection *connection, muster_error *error)
{
    const muster_status status = request_find_targets(connection, error);
    for (size_t i = 0; status == MUSTER_OK && i < connection->push.target_count; i++) {
        const struct request_target *target =
            (const struct request_target *)connection->push.targets.memory + i;
        float *to = target->values;
        for (size_t row = 0; row < target->rows; row++) {
            const struct slice *slice = target_slice(target, row);
            slice_read(slice, target_id(target, row), to);
            to += slice->width;
        }
    }
    return status;
}
