#include "client/failover/call_attempt.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/protocol/federation/tensors.h"
#include "common/rpc/message.h"

struct progress {
    struct call_attempt *call;
    const struct interruption *interruption;
    struct event_base *loop;
    struct rpc_request *request;
    int64_t heard_ms;
    bool is_sending;
    size_t position; /* The index of the tensor that is being transferred. */
    uint64_t offset; /* How many of its bytes have been transferred. */
    muster_error error;
};

muster_status interruption_check(const struct interruption *interruption, muster_error *error)
{
    if (interruption->is_due == NULL || interruption->is_due(interruption->context) == 0)
        return MUSTER_OK;
    return error_blame(error, MUSTER_CANCELLED, MUSTER_REASON_INTERRUPTED, -1, "interrupted");
}

/* Steps over the tensors that are complete, and returns how many bytes are left of the current one,
 * or 0 at the end. */
static uint64_t next_run(struct progress *progress, const struct layout *layout)
{
    for (; progress->position < layout->count; progress->position++, progress->offset = 0) {
        const uint64_t size = tensor_spec_bytes(layout->specs[progress->position]);
        if (progress->offset < size)
            return size - progress->offset;
    }
    return 0;
}

static void send_more(struct progress *progress)
{
    const struct call_attempt *call = progress->call;
    Muster__V1__UploadRequest part = MUSTER__V1__UPLOAD_REQUEST__INIT;
    part.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_DATA;
    for (size_t sent = 0; progress->is_sending && sent < LIMIT_CHUNK_BYTES; sent += part.data.len) {
        const uint64_t run = next_run(progress, call->layout);
        if (run == 0) {
            progress->is_sending = false;
            rpc_request_close(progress->request);
            return;
        }
        part.data.len = MIN(run, LIMIT_CHUNK_BYTES);
        part.data.data = (uint8_t *)call->tensors[progress->position].data + progress->offset;
        progress->offset += part.data.len;
        if (rpc_request_send(progress->request, &part.base, &progress->error) != MUSTER_OK) {
            event_base_loopbreak(progress->loop);
            return;
        }
    }
}

static void on_drained(void *context)
{
    struct progress *progress = context;
    progress->heard_ms = clock_now_ms();
    send_more(progress);
}

static void take_answer(struct progress *progress, const Muster__V1__Answer *answer)
{
    struct call_attempt *call = progress->call;
    if (answer->verdict == VERDICT(PENDING))
        return;
    progress->is_sending = answer->verdict == VERDICT(PROCEED) && call->layout != NULL;
    call->verdict = answer->verdict;
    call->retry_after_ms = answer->retry_after_ms;
    text_escape(call->message, sizeof call->message, answer->message);
    if (progress->is_sending && call->before_sending != NULL &&
        call->before_sending(call->context, &progress->error) != MUSTER_OK) {
        progress->is_sending = false;
        event_base_loopbreak(progress->loop);
    }
    send_more(progress);
}

static muster_status take_head(struct call_attempt *call, const Muster__V1__ModelHead *head,
                               muster_error *error)
{
    if (call->model_buffer != NULL)
        return error_set(error, MUSTER_INTERNAL, "the server sent two models");
    struct model_buffer *model_buffer = call->model_buffer = model_buffer_new();
    if (model_buffer == NULL)
        return error_no_memory(error);
    muster_model *model = &model_buffer->model;
    model->instance = head->instance;
    model->iteration = head->iteration;
    model->iterations = head->iterations;
    model->attempt = head->attempt;
    model->name = arena_copy_text(&model_buffer->arena, head->name);
    model->hyperparameters = arena_copy_text(&model_buffer->arena, head->hyperparameters);
    model_buffer->federation = head->federation;
    model->terms = arena_copy_text(&model_buffer->arena, head->terms);
    if (model->name == NULL || model->hyperparameters == NULL || model->terms == NULL)
        return error_no_memory(error);
    const muster_status status = tensors_to_layout(head->tensors, head->n_tensors, head->metadata,
                                                   NULL, &model_buffer->layout, error);
    return status == MUSTER_OK ? model_buffer_allocate(model_buffer, error)
                               : error_wrap(error, MUSTER_INTERNAL, "the server's model");
}

static muster_status take_data(struct progress *progress, ProtobufCBinaryData data,
                               muster_error *error)
{
    const struct model_buffer *model_buffer = progress->call->model_buffer;
    for (size_t done = 0, step; done < data.len; done += step) {
        const uint64_t run = model_buffer != NULL ? next_run(progress, &model_buffer->layout) : 0;
        if (run == 0)
            return error_set(error, MUSTER_INTERNAL,
                             "the server sent more data than its model has");
        step = MIN(data.len - done, run);
        memcpy((uint8_t *)model_buffer->model.tensors[progress->position].data + progress->offset,
               data.data + done, step);
        progress->offset += step;
    }
    return MUSTER_OK;
}

static void take_notes(struct progress *progress, const Muster__V1__NotesPart *part)
{
    struct notes *notes = progress->call->notes;
    if (part->answer != NULL)
        take_answer(progress, part->answer);
    if (part->n_notes > LIMIT_MASKED_CLIENTS - notes->count) {
        error_set(&progress->error, MUSTER_INTERNAL, "the server sent more than %d notes",
                  LIMIT_MASKED_CLIENTS);
        event_base_loopbreak(progress->loop);
        return;
    }
    for (size_t i = 0; i < part->n_notes; i++)
        notes->each[notes->count++] = part->notes[i];
}

static void on_received(void *context, const ProtobufCMessage *response)
{
    struct progress *progress = context;
    progress->heard_ms = clock_now_ms();
    if (progress->error.status != MUSTER_OK)
        return;
    if (response->descriptor == &muster__v1__answer__descriptor) {
        take_answer(progress, (const Muster__V1__Answer *)response);
    } else if (response->descriptor == &muster__v1__model_part__descriptor) {
        const Muster__V1__ModelPart *part = (const Muster__V1__ModelPart *)response;
        if (part->answer != NULL)
            take_answer(progress, part->answer);
        if ((part->head != NULL &&
             take_head(progress->call, part->head, &progress->error) != MUSTER_OK) ||
            take_data(progress, part->data, &progress->error) != MUSTER_OK)
            event_base_loopbreak(progress->loop);
    } else if (response->descriptor == &muster__v1__notes_part__descriptor) {
        take_notes(progress, (const Muster__V1__NotesPart *)response);
    } else {
        progress->call->verdict = VERDICT(ACCEPTED);
        progress->call->response = (void *)response;
    }
}

static void on_done(void *context, const muster_error *error)
{
    struct progress *progress = context;
    progress->is_sending = false;
    if (error != NULL && progress->error.status == MUSTER_OK) {
        progress->error = *error;
        /* The server gave up on a transfer, or is going away. */
        if (error->status == MUSTER_DEADLINE_EXCEEDED || error->status == MUSTER_CANCELLED)
            progress->error.status = MUSTER_UNAVAILABLE;
    }
    event_base_loopbreak(progress->loop);
}

static void on_tick(int fd UNUSED, short events UNUSED, void *context)
{
    struct progress *progress = context;
    const int64_t silent_ms = clock_now_ms() - progress->heard_ms;
    if (silent_ms >= LIMIT_SERVER_SILENCE_MS)
        error_set(&progress->error, MUSTER_UNAVAILABLE, "the server has been silent for %s",
                  text_duration(silent_ms).text);
    else
        interruption_check(progress->interruption, &progress->error);
    if (progress->error.status != MUSTER_OK)
        event_base_loopbreak(progress->loop);
}

static muster_status check_whole(struct progress *progress, muster_error *error)
{
    const struct call_attempt *call = progress->call;
    if (call->verdict == VERDICT(UNSPECIFIED) || call->verdict == VERDICT(PROCEED))
        return error_set(error, MUSTER_INTERNAL, "the server ended the call without an answer");
    const bool owes_model = call->verdict == VERDICT(ACCEPTED) &&
                            call->method->response == &muster__v1__model_part__descriptor;
    if (owes_model &&
        (call->model_buffer == NULL || next_run(progress, &call->model_buffer->layout) > 0))
        return error_set(error, MUSTER_INTERNAL, "the server sent only part of its model");
    return MUSTER_OK;
}

static muster_status run_call(struct progress *progress, struct rpc_channel *channel,
                              muster_error *error)
{
    const struct call_attempt *call = progress->call;
    progress->request =
        rpc_request_start(channel, call->method, call->request,
                          &(struct rpc_request_options){.deadline_ms = DEADLINE_NEVER,
                                                        .arena = call->arena,
                                                        .received = on_received,
                                                        .drained = on_drained,
                                                        .done = on_done,
                                                        .context = progress});
    struct event *ticker = event_new(progress->loop, -1, EV_PERSIST, on_tick, progress);
    if (progress->request != NULL && ticker != NULL) {
        loop_after(ticker, INTERRUPTION_POLL_MS);
        event_base_dispatch(progress->loop);
    } else {
        error_no_memory(&progress->error);
    }
    loop_event_free(ticker);
    return progress->error.status != MUSTER_OK ? error_copy(error, &progress->error)
                                               : check_whole(progress, error);
}

muster_status call_attempt_run(struct call_attempt *call, const struct rpc_channel_options *target,
                               const struct interruption *interruption, muster_error *error)
{
    struct progress progress = {
        .call = call, .interruption = interruption, .loop = loop_new(), .heard_ms = clock_now_ms()};
    struct rpc_channel *channel =
        progress.loop != NULL ? rpc_channel_new(progress.loop, target) : NULL;
    call->verdict = VERDICT(UNSPECIFIED);
    if (call->notes != NULL) {
        call->notes->count = 0;
        arena_fini(call->arena);
        *call->arena = MESSAGE_ARENA_INIT;
    }
    const muster_status status = channel != NULL ? run_call(&progress, channel, error)
                                                 : error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                                                             "out of memory or file descriptors");
    rpc_channel_free(channel);
    loop_free(progress.loop);
    if (status != MUSTER_OK || call->verdict != VERDICT(ACCEPTED)) {
        model_buffer_free(call->model_buffer);
        call->model_buffer = NULL;
    }
    return status;
}
