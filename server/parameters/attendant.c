/* One worker's link: pairing, and then a request and its reply, again and again. */
#include "server/parameters/parts.h"

#include <muster/message.h>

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

/* All that bounds the arithmetic on its sizes. *id_bytes gets where the values begin. */
static muster_status check_request(struct attendant *attendant, size_t *id_bytes,
                                   muster_error *error)
{
    const Muster__V1__ParameterRequest *request = attendant->request;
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
    return add_up(request->reply_frames, request->n_reply_frames, &attendant->reply_bytes, error);
}

/* Among the values whose last byte is in the range: a frame may end in the middle of one. */
static void raise_peak(struct attendant *attendant, size_t first_byte, size_t end_byte)
{
    const size_t first = first_byte / sizeof(float);
    const size_t end = end_byte / sizeof(float);
    const uint32_t peak =
        first < end
            ? magnitude_of_largest((const float *)attendant->payload.memory + first, end - first)
            : 0;
    attendant->peak = MAX(attendant->peak, peak);
}

/* Sets `refusal`, and drops the payload, if it has no room. It fails only if the link has. */
static muster_status receive_payload(struct attendant *attendant, muster_error *refusal,
                                     muster_error *error)
{
    const Muster__V1__ParameterRequest *request = attendant->request;
    struct budget *budget = &attendant->server->budget;
    size_t id_bytes;
    muster_status status =
        add_up(request->frames, request->n_frames, &attendant->payload_bytes, error);
    if (status != MUSTER_OK)
        return status;
    const bool is_kept =
        check_request(attendant, &id_bytes, refusal) == MUSTER_OK &&
        block_grow(&attendant->payload, attendant->payload_bytes + attendant->reply_bytes, budget,
                   false, refusal) == MUSTER_OK &&
        block_grow(&attendant->targets, request->n_items * sizeof(struct target), budget, false,
                   refusal) == MUSTER_OK;
    uint8_t *bin = is_kept ? NULL : malloc(LIMIT_FRAME_BYTES);
    if (!is_kept && bin == NULL)
        return error_no_memory(error);

    uint8_t *payload = attendant->payload.memory;
    attendant->peak = 0;
    for (size_t i = 0, done = 0; status == MUSTER_OK && i < request->n_frames;
         done += request->frames[i++]) {
        status = muster_receive(attendant->pair, is_kept ? payload + done : bin, request->frames[i],
                                MUSTER_U8, PAIR_WORKER, 0, error);
        /* While the frame is in the cache, and the next is on its way. */
        if (status == MUSTER_OK && is_kept)
            raise_peak(attendant, MAX(done, id_bytes), done + request->frames[i]);
    }
    free(bin);
    attendant->server->tallies.received_bytes += attendant->payload_bytes;
    return status;
}

static muster_status checkpoint(struct parameter_server *server, muster_error *error)
{
    if (server->options.state == NULL)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it was started without --state");
    pthread_mutex_lock(&server->disk);
    const muster_status status = keeper_save(server, error);
    pthread_mutex_unlock(&server->disk);
    return status;
}

/* With the mutex held. */
static void part_with_worker(struct attendant *attendant, bool has_gone)
{
    struct worker *worker = attendant->worker;
    attendant->worker = NULL;
    attendant->push.state = PUSH_NONE;
    attendant->claim[0] = '\0';
    if (worker != NULL) {
        worker->attendant = NULL;
        worker->is_expected &= !has_gone;
    }
    steps_review(attendant->server);
    pthread_cond_broadcast(&attendant->server->has_news);
}

/* Only workers can tell that a restart has lost steps, so steps that the others may not have seen
 * are stored when their worker goes. With the mutex held, which it lets go of for the disk. */
static void part_for_good(struct attendant *attendant)
{
    struct parameter_server *server = attendant->server;
    const bool has_pushed = attendant->worker != NULL && attendant->worker->has_pushed;
    part_with_worker(attendant, true);
    bool is_the_last = true;
    for (size_t i = 0; i < server->roster.count; i++)
        is_the_last &= server->roster.workers[i]->attendant == NULL;
    if (server->layout == 0 || !(is_the_last || (server->is_asynchronous && has_pushed)))
        return;
    pthread_mutex_unlock(&server->mutex);
    keeper_save_or_log(server);
    pthread_mutex_lock(&server->mutex);
}

/* With the mutex held, which it lets go of meanwhile. */
static muster_status use_disk(struct attendant *attendant, muster_error *error)
{
    struct parameter_server *server = attendant->server;
    const Muster__V1__ParameterRequest__Kind kind = attendant->request->kind;
    pthread_mutex_unlock(&server->mutex);
    const muster_status status = kind == KIND(FILL)       ? declarations_fill(attendant, error)
                                 : kind == KIND(SET_ROWS) ? rows_set(attendant, error)
                                                          : checkpoint(server, error);
    pthread_mutex_lock(&server->mutex);
    return status;
}

/* With the mutex held. It lets go of that for the disk, and while it waits. */
static muster_status carry_out(struct attendant *attendant, muster_error *error)
{
    const Muster__V1__ParameterRequest__Kind kind = attendant->request->kind;
    if (kind == KIND(GOODBYE))
        part_for_good(attendant);
    if (kind == KIND(GOODBYE) || kind == KIND(WITHDRAW))
        return MUSTER_OK;
    const muster_status status = requests_check_layout(attendant, error);
    if (status != MUSTER_OK)
        return status;
    switch (kind) {
    case KIND(HELLO):
        return requests_hello(attendant, error);
    case KIND(PROBE):
        return declarations_probe(attendant, error);
    case KIND(CLAIM):
        return declarations_claim(attendant, error);
    case KIND(PUSH):
        return steps_push(attendant, error);
    case KIND(AWAIT):
        return steps_await(attendant, error);
    case KIND(READ):
        return requests_read(attendant, error);
    case KIND(SET_ROWS):
    case KIND(FILL):
    case KIND(CHECKPOINT):
        return use_disk(attendant, error);
    default:
        return error_set(error, MUSTER_UNIMPLEMENTED, "release %s has no request of kind %d",
                         MUSTER_VERSION_TEXT, (int)kind);
    }
}

static void answer(struct attendant *attendant, muster_error *refusal)
{
    struct parameter_server *server = attendant->server;
    const Muster__V1__ParameterRequest__Kind kind = attendant->request->kind;
    Muster__V1__ParameterReply *reply = &attendant->reply;
    muster__v1__parameter_reply__init(reply);
    pthread_mutex_lock(&server->mutex);
    reply->status = refusal->status != MUSTER_OK ? refusal->status : carry_out(attendant, refusal);
    if (kind != KIND(PROBE) && kind != KIND(CLAIM) && attendant->claim[0] != '\0') {
        attendant->claim[0] = '\0';
        pthread_cond_broadcast(&server->has_news);
    }
    attendant->is_push_open = attendant->push.state != PUSH_NONE;
    reply->is_taken = kind == KIND(PUSH) && server->layout != 0 &&
                      steps_has_counted(attendant, attendant->request->step);
    losses_tell(attendant);
    pthread_mutex_unlock(&server->mutex);
    if (reply->status != MUSTER_OK)
        reply->message = refusal->message;
    server->tallies.refusals += reply->status != MUSTER_OK && reply->status != MUSTER_UNAVAILABLE;
}

static muster_status send_reply(struct attendant *attendant, muster_error *error)
{
    const Muster__V1__ParameterRequest *request = attendant->request;
    struct buffer text = {0};
    muster_status status = head_encode(&attendant->reply.base, &text)
                               ? muster_send(attendant->pair, text.memory, sizeof(struct head),
                                             MUSTER_U8, PAIR_WORKER, 0, error)
                               : error_no_memory(error);
    if (status == MUSTER_OK && buffer_size(&text) > sizeof(struct head))
        status =
            muster_send(attendant->pair, text.memory + sizeof(struct head),
                        buffer_size(&text) - sizeof(struct head), MUSTER_U8, PAIR_WORKER, 0, error);
    buffer_fini(&text);
    if (attendant->reply.status != MUSTER_OK)
        return status;
    const uint8_t *next = (const uint8_t *)attendant->payload.memory + attendant->payload_bytes;
    for (size_t i = 0; status == MUSTER_OK && i < request->n_reply_frames;
         next += request->reply_frames[i++])
        status = muster_send(attendant->pair, next, request->reply_frames[i], MUSTER_U8,
                             PAIR_WORKER, 0, error);
    attendant->server->tallies.sent_bytes += attendant->reply_bytes;
    return status;
}

static void drop_memory(struct attendant *attendant)
{
    block_fini(&attendant->payload, &attendant->server->budget);
    block_fini(&attendant->targets, &attendant->server->budget);
    block_fini(&attendant->push.terms, &attendant->server->budget);
}

static muster_status serve_one(struct attendant *attendant, struct arena *arena,
                               muster_error *error)
{
    struct parameter_server *server = attendant->server;
    struct head head;
    muster_status status =
        muster_receive(attendant->pair, &head, sizeof head, MUSTER_U8, PAIR_WORKER, 0, error);
    if (status == MUSTER_OK)
        status = head_finish(attendant->pair, &head, &muster__v1__parameter_request__descriptor,
                             arena, &attendant->request, error);
    if (status != MUSTER_OK)
        return status;

    /* The payload is about to be overwritten. */
    const Muster__V1__ParameterRequest__Kind kind = attendant->request->kind;
    if (attendant->is_push_open && kind != KIND(AWAIT)) {
        pthread_mutex_lock(&server->mutex);
        attendant->push.state = PUSH_NONE;
        pthread_mutex_unlock(&server->mutex);
    }
    muster_error refusal = {MUSTER_OK};
    status = receive_payload(attendant, &refusal, error);
    if (status != MUSTER_OK)
        return status;
    /* A push that is waiting has the memory still, and a refusal could not free it. */
    if (kind == KIND(AWAIT) && refusal.status != MUSTER_OK)
        return error_copy(error, &refusal);
    answer(attendant, &refusal);
    /* Memory is kept for the requests that come at every step. */
    if (kind == KIND(FILL) || kind == KIND(SET_ROWS) ||
        attendant->reply.status == MUSTER_RESOURCE_EXHAUSTED)
        drop_memory(attendant);
    return send_reply(attendant, error);
}

static muster_status serve(struct attendant *attendant, muster_error *error)
{
    muster_member member = {sizeof member};
    muster_status status = muster_comm_member(attendant->pair, PAIR_WORKER, &member, error);
    attendant->node_id = member.node_id;
    for (bool is_over = false; status == MUSTER_OK && !is_over;) {
        struct arena arena = MESSAGE_ARENA_INIT;
        status = serve_one(attendant, &arena, error);
        is_over = status == MUSTER_OK && attendant->request->kind == KIND(GOODBYE);
        arena_fini(&arena);
    }
    return status;
}

void *attendant_run(void *context)
{
    struct attendant *attendant = context;
    struct parameter_server *server = attendant->server;
    muster_comm *pair;
    muster_error error;
    muster_status status = pair_form(server->node, attendant->knock.text, PAIR_SERVER,
                                     LIMIT_DURATION_MS, &pair, &error);
    pthread_mutex_lock(&server->mutex);
    server->pairings--;
    attendant->pair = pair;
    const bool is_wanted = status == MUSTER_OK && !server->is_leaving;
    pthread_mutex_unlock(&server->mutex);
    if (is_wanted)
        status = serve(attendant, &error);
    if (status != MUSTER_OK)
        muster_comm_abort(pair, error.message);

    /* A worker whose link has merely failed will come again. */
    const bool has_gone = status != MUSTER_OK && (error.reason == MUSTER_REASON_PEER_LOST ||
                                                  error.reason == MUSTER_REASON_PEER_FINISHED);
    pthread_mutex_lock(&server->mutex);
    if (status != MUSTER_OK && is_wanted && !server->is_leaving && status != MUSTER_CANCELLED)
        log_write(server->options.log, LOG_LEVEL_INFO, "parameters: the link to %s ended: %s",
                  attendant->node_id, error.message);
    if (has_gone)
        part_for_good(attendant);
    else
        part_with_worker(attendant, false);
    attendant->pair = NULL;
    pthread_mutex_unlock(&server->mutex);

    muster_comm_free(pair);
    drop_memory(attendant);
    pthread_mutex_lock(&server->mutex);
    list_append(&server->ended, &attendant->in_server, attendant);
    pthread_cond_broadcast(&server->has_news);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}
