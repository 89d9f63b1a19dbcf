#include "server/federation/rpc/download.h"

#include <inttypes.h>

#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/federated/terms.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/protocol/federation/tensors.h"
#include "common/rpc/method.h"
#include "common/rpc/server.h"
#include "common/tensor/elements.h"
#include "common/tensor/layout.h"
#include "server/federation/core/checksum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/fl_call.h"
#include "server/federation/rpc/reviewers.h"
#include "server/federation/rpc/service_state.h"

struct download {
    struct fl_call call;
    bool as_numbers;
    struct answer admission;
    bool wants_latest;
    uint64_t instance;
    uint64_t iteration;

    struct model *model; /* A reference to the model, once its transfer has begun. */
    uint64_t sent_bytes;
    bool is_verified; /* False for an aggregate under review, which has no checksum yet. */
    struct checksummer checksummer;
};

/* The model or the answer that a call would get if it were answered now. */
struct offer {
    struct model *model; /* NULL if there is only an answer. */
    struct answer answer;
    uint64_t instance;
    uint64_t iteration;
    uint64_t attempt;
};

static muster_status check_numbers(const struct layout *layout, muster_error *error)
{
    if (layout->elements <= LIMIT_INLINE_ELEMENTS)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "the model has %" PRIu64 " elements, and asNumbers is for up to %d",
                     layout->elements, LIMIT_INLINE_ELEMENTS);
}

/* Reads the next bytes of the model. If the model is damaged, the read of its last bytes fails, so
 * that no caller gets all of it. */
static muster_status read_next(struct download *download, void *to, size_t size,
                               muster_error *error)
{
    struct model *model = download->model;
    muster_status status = model_read_bytes(model, download->sent_bytes, to, size, error);
    download->sent_bytes += size;
    if (status == MUSTER_OK && download->is_verified)
        checksummer_add(&download->checksummer, to, size);
    if (status == MUSTER_OK && download->is_verified && download->sent_bytes == model->layout.bytes)
        status = model_end_verifying(model, &download->checksummer, error);
    if (status != MUSTER_DATA_LOSS)
        return status;
    model->is_suspect = true;
    error_prepend(error, "the stored model");
    log_refusal(download->call.service->options.log, "%s", error->message);
    /* The server stops at its next turn, so tell the client to try another server. */
    if (download->call.method == &method_start)
        error->status = MUSTER_UNAVAILABLE;
    return error->status;
}

static muster_status add_numbers(struct download *download, Muster__V1__Tensor **tensors,
                                 struct arena *arena, muster_error *error)
{
    const struct layout *layout = &download->model->layout;
    if (check_numbers(layout, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    uint8_t *bytes = arena_allocate(arena, layout->bytes + 1, 1);
    double *numbers = arena_allocate(arena, layout->elements + 1, sizeof *numbers);
    if (bytes == NULL || numbers == NULL)
        return error_no_memory(error);
    const muster_status status = read_next(download, bytes, layout->bytes, error);
    for (size_t i = 0; status == MUSTER_OK && i < layout->count; i++) {
        const struct tensor_spec *spec = layout->specs[i];
        tensors[i]->values = numbers + spec->first;
        tensors[i]->n_values = spec->count;
        elements_widen(spec->dtype, bytes + spec->offset, tensors[i]->values, spec->count);
    }
    return status;
}

static void send_head(struct download *download, const struct offer *offer)
{
    struct federation_state *state = &download->call.service->state;
    const struct layout *layout = &offer->model->layout;
    struct arena arena = ARENA_INIT(2 * LIMIT_REPLY_BYTES);
    Muster__V1__ModelHead head = MUSTER__V1__MODEL_HEAD__INIT;
    head.instance = offer->instance;
    head.iteration = offer->iteration;
    head.attempt = offer->attempt;
    head.metadata = (char *)layout->metadata;
    if (offer->instance == state->progress.instance) {
        head.name = state->plan.name;
        head.iterations = (uint64_t)state->plan.rules.iterations;
        head.hyperparameters = state->plan.hyperparameters;
    }
    char terms[LIMIT_TERMS_BYTES + 1] = "";
    const bool has_terms =
        offer->instance != state->progress.instance ||
        terms_write_for_model(&state->plan.terms, &federation_state_latest(state)->model->layout,
                              terms);
    head.terms = terms;
    head.federation = state->lineage;
    head.tensors = tensors_of_layout(layout, &arena);
    head.n_tensors = layout->count;
    muster_error error;
    muster_status status = head.tensors != NULL && has_terms ? MUSTER_OK : error_no_memory(&error);
    download->model = model_hold(offer->model);
    download->is_verified = offer->model->is_sealed;
    if (status == MUSTER_OK && download->is_verified)
        status = model_begin_verifying(offer->model, &download->checksummer, &error);
    if (status == MUSTER_OK && download->as_numbers)
        status = add_numbers(download, head.tensors, &arena, &error);
    if (status == MUSTER_OK)
        fl_call_send(&download->call, &offer->answer, &head);
    else
        fl_call_finish(&download->call, &error);
    arena_fini(&arena);
}

static void send_chunk(struct fl_call *call)
{
    static uint8_t chunk[LIMIT_CHUNK_BYTES];
    struct download *download = (struct download *)call;
    if (download->model == NULL)
        return;
    Muster__V1__ModelPart part = MUSTER__V1__MODEL_PART__INIT;
    part.data.data = chunk;
    part.data.len = MIN(download->model->layout.bytes - download->sent_bytes, sizeof chunk);
    muster_error error;
    if (part.data.len == 0) {
        fl_call_finish(call, NULL);
    } else if (read_next(download, chunk, part.data.len, &error) != MUSTER_OK) {
        fl_call_finish(call, &error);
    } else {
        call->moved_ms = clock_now_ms();
        rpc_call_send(call->rpc, &part.base);
    }
}

/* Holds the call, queues it for a slot, or begins the transfer. The offer is made again once the
 * call has a slot, since much can change while it waits. */
static void take(struct download *download, const struct offer *offer)
{
    if (offer->model == NULL)
        fl_call_hold(&download->call, &offer->answer);
    else if (!fl_call_has_slot(&download->call))
        fl_call_wait_for_slot(&download->call, 0);
    else
        send_head(download, offer);
}

static void release(struct fl_call *call)
{
    struct download *download = (struct download *)call;
    checksummer_end(&download->checksummer);
    model_release(download->model);
}

static struct download *download_new(struct fl_service *service, struct rpc_call *rpc,
                                     const struct rpc_method *method, const struct fl_call_ops *ops,
                                     int64_t wait_ms)
{
    struct download *download = fl_call_new(service, rpc, method, ops);
    return download != NULL && fl_call_set_wait(&download->call, wait_ms) ? download : NULL;
}

static void ask_admission(struct fl_call *call)
{
    /* Refuse a model that is too large now, or the client would take a place and never deliver an
     * update. */
    const struct kept_model *latest = federation_state_latest(&call->service->state);
    muster_error error;
    if (((struct download *)call)->as_numbers && latest != NULL &&
        check_numbers(&latest->model->layout, &error) != MUSTER_OK) {
        fl_call_finish(call, &error);
        return;
    }
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(START);
    message.client = call->client;
    fl_call_dequeue(call);
    fl_call_propose(call, &message, NULL);
}

static void offer_start(struct fl_call *call)
{
    struct download *download = (struct download *)call;
    const struct answer *admission = &download->admission;
    const struct outcome *current = &call->service->view.current;
    const struct federation_state *state = &call->service->state;
    if (download->model != NULL)
        return;
    const bool was_enabled =
        admission->verdict == VERDICT_DISABLED && state->progress.state != INSTANCE_DISABLED;
    if (admission->verdict != VERDICT_SAFE_MODE &&
        (admission->attempt != current->attempt || was_enabled))
        ask_admission(call);
    else if (admission->verdict != VERDICT_ACCEPTED)
        fl_call_hold(call, admission);
    else
        take(download, &(struct offer){.model = federation_state_latest(state)->model,
                                       .answer = *admission,
                                       .instance = current->instance,
                                       .iteration = current->iteration,
                                       .attempt = current->attempt});
}

static void on_admission(struct fl_call *call, const struct answer *answer)
{
    ((struct download *)call)->admission = *answer;
    offer_start(call);
}

void handle_start(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    static const struct fl_call_ops ops = {.size = sizeof(struct download),
                                           .answered = on_admission,
                                           .got_slot = offer_start,
                                           .view_changed = offer_start,
                                           .drained = send_chunk,
                                           .fini = release};
    const Muster__V1__StartRequest *start = (const Muster__V1__StartRequest *)request;
    struct download *download = download_new(context, rpc, &method_start, &ops, start->wait_ms);
    if (download == NULL || !fl_call_set_client(&download->call, start->client))
        return;
    download->as_numbers = start->as_numbers;
    ask_admission(&download->call);
}

static const struct kept_model *find_kept(const struct download *download, uint64_t instance)
{
    const struct federation_state *state = &download->call.service->state;
    for (size_t i = state->kept_count; i-- > 0;) {
        const struct kept_model *kept = &state->kept[i];
        if (kept->instance == instance &&
            (download->wants_latest || kept->iteration == download->iteration))
            return kept;
    }
    return NULL;
}

static int64_t guess_wait_ms(const struct fl_service *service)
{
    const int64_t elapsed_ms =
        service->view.phase != PHASE_IDLE ? clock_now_ms() - service->view.begun_ms : 0;
    return MIN(MAX(elapsed_ms / 4, SAFE_MODE_RETRY_MS), LIMIT_HOLD_MS);
}

static muster_status find_published(const struct download *download, struct offer *out,
                                    muster_error *error)
{
    const struct fl_service *service = download->call.service;
    const struct federation_state *state = &service->state;
    const uint64_t instance =
        download->instance != 0 ? download->instance : state->progress.instance;
    const struct kept_model *kept = find_kept(download, instance);
    /* In safe mode, the other servers may have a later model. */
    if ((kept == NULL || download->wants_latest) &&
        fl_service_is_in_safe_mode(service, &out->answer))
        return MUSTER_OK;
    const bool is_to_come = instance == state->progress.instance &&
                            state->progress.state != INSTANCE_FINISHED &&
                            download->iteration > state->progress.iteration &&
                            download->iteration <= (uint64_t)state->plan.rules.iterations;
    if (kept != NULL)
        *out = (struct offer){.model = kept->model,
                              .answer = {VERDICT_ACCEPTED},
                              .instance = kept->instance,
                              .iteration = kept->iteration};
    else if (state->kept_count == 0)
        out->answer =
            answer_of(VERDICT_EARLY, guess_wait_ms(service), "the server has no instance yet");
    else if (is_to_come)
        out->answer = answer_of(VERDICT_EARLY, guess_wait_ms(service),
                                "early: iteration %" PRIu64 " has not ended", download->iteration);
    else
        return error_set(error, MUSTER_NOT_FOUND,
                         "there is no such model: those kept run from instance %" PRIu64
                         ", iteration %" PRIu64 " to instance %" PRIu64 ", iteration %" PRIu64,
                         state->kept[0].instance, state->kept[0].iteration,
                         state->progress.instance, state->progress.iteration);
    return MUSTER_OK;
}

static muster_status find_aggregate(const struct download *download, struct offer *out,
                                    muster_error *error)
{
    const struct fl_service *service = download->call.service;
    const struct outcome *current = &service->view.current;
    const enum instance_state state = service->state.progress.state;
    if (fl_service_is_in_safe_mode(service, &out->answer))
        return MUSTER_OK;
    if (state == INSTANCE_FINISHED)
        out->answer = answer_of(VERDICT_FINISHED, 0, "the instance has finished");
    else if (state != INSTANCE_NONE && service->state.plan.rules.review_window_ms == 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "the plan has no \"hybrid\", so models are published without a review");
    else if (state == INSTANCE_DISABLED)
        out->answer =
            answer_of(VERDICT_DISABLED, guess_wait_ms(service), "the instance is disabled");
    else if (service->view.phase != PHASE_REVIEW)
        out->answer = answer_of(VERDICT_EARLY, guess_wait_ms(service),
                                "early: there is no aggregate to review");
    else
        *out = (struct offer){.model = service->view.candidate,
                              .answer = {VERDICT_ACCEPTED},
                              .instance = current->instance,
                              .iteration = current->iteration,
                              .attempt = current->attempt};
    return MUSTER_OK;
}

static void offer_found(struct fl_call *call)
{
    struct download *download = (struct download *)call;
    if (download->model != NULL)
        return;
    struct offer offer = {0};
    muster_error error;
    if ((call->method == &method_get_model ? find_published : find_aggregate)(download, &offer,
                                                                              &error) == MUSTER_OK)
        take(download, &offer);
    else
        fl_call_finish(call, &error);
}

static const struct fl_call_ops lookup_ops = {.size = sizeof(struct download),
                                              .answered = NULL,
                                              .got_slot = offer_found,
                                              .view_changed = offer_found,
                                              .drained = send_chunk,
                                              .fini = release};

void handle_get_model(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    const Muster__V1__GetModelRequest *get = (const Muster__V1__GetModelRequest *)request;
    struct download *download =
        download_new(context, rpc, &method_get_model, &lookup_ops, get->wait_ms);
    if (download == NULL)
        return;
    download->as_numbers = get->as_numbers;
    download->wants_latest = get->which_case == MUSTER__V1__GET_MODEL_REQUEST__WHICH__NOT_SET;
    download->instance = get->instance;
    download->iteration = download->wants_latest ? 0 : get->iteration;
    offer_found(&download->call);
}

void handle_pull_aggregate(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    const Muster__V1__PullAggregateRequest *pull =
        (const Muster__V1__PullAggregateRequest *)request;
    struct download *download =
        download_new(context, rpc, &method_pull_aggregate, &lookup_ops, pull->wait_ms);
    if (download == NULL)
        return;
    download->as_numbers = pull->as_numbers;
    reviewers_check(&download->call, offer_found);
}
