#include "server/parameters/serve/worker_connection.h"

#include <muster/comm.h>
#include <muster/message.h>
#include <pthread.h>
#include <stdlib.h>

#include "client/pairing/pairing.h"
#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "common/rpc/message.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/optimizer.h"
#include "server/parameters/core/push.h"
#include "server/parameters/serve/checkpointer.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/declarations.h"
#include "server/parameters/serve/lost_steps.h"
#include "server/parameters/serve/progress.h"
#include "server/parameters/serve/request_checks.h"
#include "server/parameters/serve/requests.h"
#include "server/parameters/serve/server_state.h"
#include "server/parameters/serve/set_rows.h"
#include "server/parameters/serve/steps.h"
#include "server/parameters/serve/worker_table.h"

static muster_status add_up(const uint32_t *frames, size_t count, size_t *bytes,
                            muster_error *error)
{
    *bytes = 0;
    for (size_t i = 0; i < count; i++) {
        *bytes += frames[i];
        if (frames[i] == 0 || frames[i] > LIMIT_FRAME_BYTES ||
            *bytes > LIMIT_MODEL_BYTES + LIMIT_ROW_BYTES)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "a payload is beyond the limits");
    }
    return MUSTER_OK;
}

/* Checks every limit on which the arithmetic with the request's sizes relies. *id_bytes gets the
 * offset at which the values begin. */
static muster_status check_request(struct worker_connection *connection, size_t *id_bytes,
                                   muster_error *error)
{
    const Muster__V1__ParameterRequest *request = connection->request;
    *id_bytes = 0;
    if (request->n_items > LIMIT_TENSORS || request->step > LIMIT_STEPS ||
        (request->n_reply_frames > 0 && request->kind != KIND(READ)) ||
        (request->kind == KIND(AWAIT) && request->n_frames + request->n_items > 0))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the request is malformed");
    for (size_t i = 0; i < request->n_items; i++) {
        if (request->items[i]->rows > (LIMIT_ROW_BYTES - *id_bytes) / sizeof(uint64_t))
            return error_set(error, MUSTER_INVALID_ARGUMENT, "the request has too many rows");
        *id_bytes += request->items[i]->rows * sizeof(uint64_t);
    }
    return add_up(request->reply_frames, request->n_reply_frames, &connection->reply_bytes, error);
}

/* Raises the push's `peak` to cover the values in this range of the payload. A value counts if its
 * last byte is in the range, since a frame may end in the middle of a value. */
static void raise_peak(struct worker_connection *connection, size_t first_byte, size_t end_byte)
{
    const size_t first = first_byte / sizeof(float);
    const size_t end = end_byte / sizeof(float);
    const uint32_t peak =
        first < end
            ? magnitude_of_largest((const float *)connection->payload.memory + first, end - first)
            : 0;
    connection->push.peak = MAX(connection->push.peak, peak);
}

/* Receives the request's payload. If the request is malformed or there is no memory for it, this
 * sets `refusal` and discards the payload. It fails only if the link cannot be used again. */
static muster_status receive_payload(struct worker_connection *connection, muster_error *refusal,
                                     muster_error *error)
{
    const Muster__V1__ParameterRequest *request = connection->request;
    struct memory_budget *budget = &connection->server->budget;
    size_t id_bytes;
    muster_status status =
        add_up(request->frames, request->n_frames, &connection->payload_bytes, error);
    if (status != MUSTER_OK)
        return status;
    const bool is_kept =
        check_request(connection, &id_bytes, refusal) == MUSTER_OK &&
        budget_block_grow(&connection->payload, connection->payload_bytes + connection->reply_bytes,
                          budget, false, refusal) == MUSTER_OK &&
        budget_block_grow(&connection->push.targets,
                          request->n_items * sizeof(struct request_target), budget, false,
                          refusal) == MUSTER_OK;
    uint8_t *discarded = is_kept ? NULL : malloc(LIMIT_FRAME_BYTES);
    if (!is_kept && discarded == NULL)
        return error_no_memory(error);

    uint8_t *payload = connection->payload.memory;
    connection->push.peak = 0;
    for (size_t i = 0, done = 0; status == MUSTER_OK && i < request->n_frames;
         done += request->frames[i++]) {
        status = muster_receive(connection->pair, is_kept ? payload + done : discarded,
                                request->frames[i], MUSTER_U8, PAIR_WORKER, 0, error);
        /* Scan the frame now, while it is in the cache and the next one is on its way. */
        if (status == MUSTER_OK && is_kept)
            raise_peak(connection, MAX(done, id_bytes), done + request->frames[i]);
    }
    free(discarded);
    connection->server->counters.received_bytes += connection->payload_bytes;
    return status;
}

static muster_status checkpoint(struct parameter_server *server, muster_error *error)
{
    if (server->options.state == NULL)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it was started without --state");
    pthread_mutex_lock(&server->disk_mutex);
    const muster_status status = checkpointer_save(server, error);
    pthread_mutex_unlock(&server->disk_mutex);
    return status;
}

/* Separates the connection from its worker, and withdraws its push. The caller holds the mutex. */
static void detach_worker(struct worker_connection *connection, bool has_gone)
{
    struct worker_entry *worker = connection->worker;
    connection->worker = NULL;
    connection->push.state = PUSH_NONE;
    connection->claim[0] = '\0';
    if (worker != NULL) {
        worker->connection = NULL;
        worker->is_expected &= !has_gone;
    }
    steps_review(connection->server);
    pthread_cond_broadcast(&connection->server->connection_wakeup);
}

/* Handles a worker that has gone for good. Only a worker can tell that a restart has lost steps, so
 * this writes a checkpoint if the remaining workers may not have seen all steps. The caller holds
 * the mutex, which is released while the checkpoint is written. */
static void remove_worker(struct worker_connection *connection)
{
    struct parameter_server *server = connection->server;
    const bool has_pushed = connection->worker != NULL && connection->worker->has_pushed;
    detach_worker(connection, true);
    bool is_the_last = true;
    for (size_t i = 0; i < server->worker_table.count; i++)
        is_the_last &= server->worker_table.workers[i]->connection == NULL;
    if (server->layout == 0 || !(is_the_last || (server->is_asynchronous && has_pushed)))
        return;
    pthread_mutex_unlock(&server->mutex);
    checkpointer_save_after_departure(server);
    pthread_mutex_lock(&server->mutex);
}

/* Handles the requests that write to the disk. The caller holds the mutex, which is released
 * meanwhile. */
static muster_status use_disk(struct worker_connection *connection, muster_error *error)
{
    struct parameter_server *server = connection->server;
    const Muster__V1__ParameterRequest__Kind kind = connection->request->kind;
    pthread_mutex_unlock(&server->mutex);
    const muster_status status = kind == KIND(FILL)       ? declarations_fill(connection, error)
                                 : kind == KIND(SET_ROWS) ? set_rows_handle(connection, error)
                                                          : checkpoint(server, error);
    pthread_mutex_lock(&server->mutex);
    return status;
}

/* Runs the request's handler. The caller holds the mutex, which the handler may release to use the
 * disk or to wait. */
static muster_status dispatch(struct worker_connection *connection, muster_error *error)
{
    const Muster__V1__ParameterRequest__Kind kind = connection->request->kind;
    if (kind == KIND(GOODBYE))
        remove_worker(connection);
    if (kind == KIND(GOODBYE) || kind == KIND(WITHDRAW))
        return MUSTER_OK;
    const muster_status status = request_check_layout(connection, error);
    if (status != MUSTER_OK)
        return status;
    switch (kind) {
    case KIND(HELLO):
        return requests_hello(connection, error);
    case KIND(PROBE):
        return declarations_probe(connection, error);
    case KIND(CLAIM):
        return declarations_claim(connection, error);
    case KIND(PUSH):
        return steps_push(connection, error);
    case KIND(AWAIT):
        return steps_await(connection, error);
    case KIND(READ):
        return requests_read(connection, error);
    case KIND(SET_ROWS):
    case KIND(FILL):
    case KIND(CHECKPOINT):
        return use_disk(connection, error);
    default:
        return error_set(error, MUSTER_UNIMPLEMENTED, "release %s has no request of kind %d",
                         MUSTER_VERSION_TEXT, (int)kind);
    }
}

static void answer(struct worker_connection *connection, muster_error *refusal)
{
    struct parameter_server *server = connection->server;
    const Muster__V1__ParameterRequest__Kind kind = connection->request->kind;
    Muster__V1__ParameterReply *reply = &connection->reply;
    muster__v1__parameter_reply__init(reply);
    pthread_mutex_lock(&server->mutex);
    reply->status = refusal->status != MUSTER_OK ? refusal->status : dispatch(connection, refusal);
    if (kind != KIND(PROBE) && kind != KIND(CLAIM) && connection->claim[0] != '\0') {
        connection->claim[0] = '\0';
        pthread_cond_broadcast(&server->connection_wakeup);
    }
    connection->is_push_open = connection->push.state != PUSH_NONE;
    reply->is_taken = kind == KIND(PUSH) && server->layout != 0 &&
                      progress_has_counted(connection, connection->request->step);
    lost_steps_add_to_reply(connection);
    pthread_mutex_unlock(&server->mutex);
    if (reply->status != MUSTER_OK)
        reply->message = refusal->message;
    server->counters.refusals += reply->status != MUSTER_OK && reply->status != MUSTER_UNAVAILABLE;
}

static muster_status send_reply(struct worker_connection *connection, muster_error *error)
{
    const Muster__V1__ParameterRequest *request = connection->request;
    struct buffer text = {0};
    muster_status status =
        message_head_encode(&connection->reply.base, &text)
            ? muster_send(connection->pair, text.memory, sizeof(struct message_head), MUSTER_U8,
                          PAIR_WORKER, 0, error)
            : error_no_memory(error);
    if (status == MUSTER_OK && buffer_size(&text) > sizeof(struct message_head))
        status = muster_send(connection->pair, text.memory + sizeof(struct message_head),
                             buffer_size(&text) - sizeof(struct message_head), MUSTER_U8,
                             PAIR_WORKER, 0, error);
    buffer_fini(&text);
    if (connection->reply.status != MUSTER_OK)
        return status;
    const uint8_t *next = (const uint8_t *)connection->payload.memory + connection->payload_bytes;
    for (size_t i = 0; status == MUSTER_OK && i < request->n_reply_frames;
         next += request->reply_frames[i++])
        status = muster_send(connection->pair, next, request->reply_frames[i], MUSTER_U8,
                             PAIR_WORKER, 0, error);
    connection->server->counters.sent_bytes += connection->reply_bytes;
    return status;
}

static void drop_memory(struct worker_connection *connection)
{
    budget_block_fini(&connection->payload, &connection->server->budget);
    budget_block_fini(&connection->push.targets, &connection->server->budget);
    budget_block_fini(&connection->push.gradients, &connection->server->budget);
}

static muster_status serve_one(struct worker_connection *connection, struct arena *arena,
                               muster_error *error)
{
    struct parameter_server *server = connection->server;
    struct message_head head;
    muster_status status =
        muster_receive(connection->pair, &head, sizeof head, MUSTER_U8, PAIR_WORKER, 0, error);
    if (status == MUSTER_OK)
        status = pair_receive_message(connection->pair, &head,
                                      &muster__v1__parameter_request__descriptor, arena,
                                      &connection->request, error);
    if (status != MUSTER_OK)
        return status;

    /* Withdraw the open push, because its payload is about to be overwritten. */
    const Muster__V1__ParameterRequest__Kind kind = connection->request->kind;
    if (connection->is_push_open && kind != KIND(AWAIT)) {
        pthread_mutex_lock(&server->mutex);
        connection->push.state = PUSH_NONE;
        pthread_mutex_unlock(&server->mutex);
    }
    muster_error refusal = {MUSTER_OK};
    status = receive_payload(connection, &refusal, error);
    if (status != MUSTER_OK)
        return status;
    /* The waiting push still uses the connection's memory, so this request cannot be refused in the
     * usual way, which may free it. */
    if (kind == KIND(AWAIT) && refusal.status != MUSTER_OK)
        return error_copy(error, &refusal);
    answer(connection, &refusal);
    /* Keep the memory only after the kinds of request that come at every step. */
    if (kind == KIND(FILL) || kind == KIND(SET_ROWS) ||
        connection->reply.status == MUSTER_RESOURCE_EXHAUSTED)
        drop_memory(connection);
    return send_reply(connection, error);
}

static muster_status serve(struct worker_connection *connection, muster_error *error)
{
    muster_member member = {sizeof member};
    muster_status status = muster_comm_member(connection->pair, PAIR_WORKER, &member, error);
    connection->node_id = member.node_id;
    for (bool is_over = false; status == MUSTER_OK && !is_over;) {
        struct arena arena = MESSAGE_ARENA_INIT;
        status = serve_one(connection, &arena, error);
        is_over = status == MUSTER_OK && connection->request->kind == KIND(GOODBYE);
        arena_fini(&arena);
    }
    return status;
}

void *worker_connection_run(void *context)
{
    struct worker_connection *connection = context;
    struct parameter_server *server = connection->server;
    muster_comm *pair;
    muster_error error;
    muster_status status = pair_form(server->node, connection->connect_request.text, PAIR_SERVER,
                                     LIMIT_DURATION_MS, &pair, &error);
    pthread_mutex_lock(&server->mutex);
    server->pairings--;
    connection->pair = pair;
    const bool is_wanted = status == MUSTER_OK && !server->is_leaving;
    pthread_mutex_unlock(&server->mutex);
    if (is_wanted)
        status = serve(connection, &error);
    if (status != MUSTER_OK)
        muster_comm_abort(pair, error.message);

    /* A worker whose link has merely failed will connect again. */
    const bool has_gone = status != MUSTER_OK && (error.reason == MUSTER_REASON_PEER_LOST ||
                                                  error.reason == MUSTER_REASON_PEER_FINISHED);
    pthread_mutex_lock(&server->mutex);
    if (status != MUSTER_OK && is_wanted && !server->is_leaving && status != MUSTER_CANCELLED)
        log_write(server->options.log, LOG_LEVEL_INFO, "parameters: the link to %s ended: %s",
                  connection->node_id, error.message);
    if (has_gone)
        remove_worker(connection);
    else
        detach_worker(connection, false);
    connection->pair = NULL;
    pthread_mutex_unlock(&server->mutex);

    muster_comm_free(pair);
    drop_memory(connection);
    pthread_mutex_lock(&server->mutex);
    list_append(&server->ended, &connection->in_server, connection);
    pthread_cond_broadcast(&server->connection_wakeup);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}
