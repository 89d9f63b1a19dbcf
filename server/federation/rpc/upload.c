#include "server/federation/rpc/upload.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/federated/masks.h"
#include "common/federated/plan.h"
#include "common/federated/terms.h"
#include "common/pki/identity.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/protocol/federation/masking.h"
#include "common/rpc/message.h"
#include "common/rpc/method.h"
#include "common/rpc/server.h"
#include "common/tensor/layout.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/report.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/fl_call.h"
#include "server/federation/rpc/reviewers.h"
#include "server/federation/rpc/service_state.h"
#include "server/federation/rpc/tensor_upload.h"

#define PART(name) MUSTER__V1__UPLOAD_REQUEST__PART_##name

enum {
    /* An upload's head is its first message, which lists the tensors. A connection's share of the
     * memory budget covers a head of up to this size. */
    SHORT_HEAD_BYTES = 16 * KIB,
    /* A longer head is charged this many times its size, for its encoded copy, that buffer's spare
     * room and its layout. */
    HEAD_COPIES = 4
};

struct upload {
    struct fl_call call;
    Muster__V1__UploadRequest__PartCase part;
    uint64_t attempt;
    uint64_t noise_id;
    struct buffer head; /* An encoded muster.v1.UploadRequest. */
    size_t head_bytes;  /* This upload's part of the service's `head_bytes`. */
    struct tensor_upload incoming;
    muster_error refusal; /* Kept while the replica counts the rejection. */
};

static void release(struct fl_call *call)
{
    struct upload *upload = (struct upload *)call;
    call->service->head_bytes -= upload->head_bytes;
    buffer_fini(&upload->head);
    tensor_upload_fini(&upload->incoming);
}

/* Gives up the upload's slot and draft, and makes a proposal that has no tensors. */
static void propose_bare(struct upload *upload, Muster__V1__Proposal__Kind kind)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = kind;
    message.client = upload->call.client;
    message.attempt = upload->attempt;
    message.noise_id = upload->noise_id;
    rpc_call_pause(upload->call.rpc, true);
    tensor_upload_fini(&upload->incoming);
    fl_call_dequeue(&upload->call);
    fl_call_propose(&upload->call, &message, NULL);
}

static void check(struct upload *upload)
{
    propose_bare(upload, upload->part == PART(UPDATE) ? PROPOSAL(CHECK) : PROPOSAL(WEIGHTS));
}

static void check_weights(struct fl_call *call)
{
    check((struct upload *)call);
}

static void refuse(struct upload *upload, const muster_error *error)
{
    struct fl_call *call = &upload->call;
    upload->refusal = *error;
    if (error->status != MUSTER_INVALID_ARGUMENT) {
        log_refusal(call->service->options.log, "cannot take an upload: %s", error->message);
        upload->refusal.status = MUSTER_UNAVAILABLE;
        fl_call_finish(call, &upload->refusal);
    } else if (upload->part == PART(UPDATE)) {
        log_denial(call->service->options.log, "refused the update of client \"%s\": %s",
                   call->client, error->message);
        propose_bare(upload, PROPOSAL(REJECT));
    } else {
        fl_call_finish(call, error);
    }
}

static const Muster__V1__UploadRequest *read_head(const struct upload *upload, struct arena *arena)
{
    ProtobufCMessage *head;
    return message_decode(&muster__v1__upload_request__descriptor, buffer_data(&upload->head),
                          buffer_size(&upload->head), arena, &head, NULL) == MUSTER_OK
               ? (const Muster__V1__UploadRequest *)head
               : NULL;
}

static void propose(struct upload *upload)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    const Muster__V1__UploadRequest *head = read_head(upload, &arena);
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(WEIGHTS);
    message.attempt = upload->attempt;
    message.has_model = upload->incoming.draft != NULL;
    if (head != NULL && upload->part == PART(UPDATE)) {
        message.kind = PROPOSAL(UPDATE);
        message.client = upload->call.client;
        message.samples = head->update->samples;
        message.metrics = head->update->metrics;
        message.n_metrics = head->update->n_metrics;
    } else if (head != NULL && upload->part == PART(INSTANCE)) {
        fl_call_log_request(&upload->call, "for a new instance");
        message.kind = PROPOSAL(INSTANCE);
        message.plan = head->instance->plan;
        message.changes = head->instance->changes;
        message.request_id = head->instance->request_id;
    }
    /* Give up this reference, so that the proposal has the last one and the replica's thread frees
     * the file. */
    struct model *draft = upload->incoming.draft;
    upload->incoming.draft = NULL;
    if (head != NULL)
        fl_call_propose(&upload->call, &message, draft);
    else
        fl_call_run_out_of_memory(&upload->call);
    model_release(draft);
    arena_fini(&arena);
}

static muster_status check_terms(const Muster__V1__UpdateRequest *update, const struct terms *terms,
                                 muster_error *error)
{
    const bool is_masked = terms_are_masked(terms);
    if (update->follows_terms || !(is_masked || terms->privacy.noise == NOISE_ON_CLIENT))
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "the plan has %s, so an update must follow its terms, as the libraries' do",
                     is_masked ? "secure_aggregation" : "differential_privacy on the client");
}

static muster_status check_update(const Muster__V1__UpdateRequest *update, const struct plan *plan,
                                  muster_error *error)
{
    if (check_terms(update, &plan->terms, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (terms_are_masked(&plan->terms))
        return update->samples == 0 && update->n_metrics == 0
                   ? MUSTER_OK
                   : error_set(error, MUSTER_INVALID_ARGUMENT,
                               "a masked update has no samples or metrics");
    if (update->samples < 1 || update->samples > plan->max_samples)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "samples is %" PRId64 ": expected 1 to %" PRId64, update->samples,
                         plan->max_samples);
    struct metric metrics[LIMIT_METRICS];
    return report_read_metrics(update->metrics, update->n_metrics, metrics, error);
}

static muster_status begin_tensors(struct upload *upload, const Muster__V1__UploadRequest *request,
                                   muster_error *error)
{
    const struct fl_service *service = upload->call.service;
    struct tensor_upload_head head;
    if (upload->part == PART(INSTANCE)) {
        const Muster__V1__NewInstanceRequest *instance = request->instance;
        head = (struct tensor_upload_head){.tensors = instance->tensors,
                                           .count = instance->n_tensors,
                                           .metadata = instance->metadata};
    } else if (upload->part == PART(WEIGHTS)) {
        head = (struct tensor_upload_head){.tensors = request->weights->tensors,
                                           .count = request->weights->n_tensors,
                                           .metadata = ""};
    } else {
        head = (struct tensor_upload_head){.tensors = request->update->tensors,
                                           .count = request->update->n_tensors,
                                           .metadata = ""};
        if (check_update(request->update, &service->state.plan, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    if (upload->part != PART(INSTANCE))
        head.whole = &federation_state_latest(&service->state)->model->layout;
    head.has_values = !upload->call.method->streams_requests;
    struct layout masked = {0};
    muster_status status = MUSTER_OK;
    if (upload->part == PART(UPDATE) && terms_are_masked(&service->state.plan.terms)) {
        const struct masked sizes = masked_measure(&service->state.plan.terms, head.whole);
        status = masked_describe(&sizes, &masked, error);
        head.whole = &masked;
        if (status == MUSTER_OK && head.count != masked.count)
            status = error_set(error, MUSTER_INVALID_ARGUMENT,
                               "a masked update of this model has %zu tensors, not %zu",
                               masked.count, head.count);
    }
    if (status == MUSTER_OK)
        status = tensor_upload_init(&upload->incoming, &service->options.state_dir, &head, error);
    layout_fini(&masked);
    return status;
}

/* Whether the upload's attempt is no longer the current one. An attempt has one model, so tensors
 * that fit the view's model either fit the replica's too, or are late. */
static bool is_overtaken(const struct upload *upload)
{
    return upload->part != PART(INSTANCE) &&
           upload->attempt != upload->call.service->view.current.attempt;
}

static void begin(struct fl_call *call)
{
    struct upload *upload = (struct upload *)call;
    if (is_overtaken(upload)) {
        check(upload);
        return;
    }
    struct arena arena = MESSAGE_ARENA_INIT;
    const Muster__V1__UploadRequest *head = read_head(upload, &arena);
    muster_error error;
    const muster_status status =
        head != NULL ? begin_tensors(upload, head, &error) : error_no_memory(&error);
    arena_fini(&arena);
    if (status != MUSTER_OK) {
        refuse(upload, &error);
    } else if (call->method->streams_requests) {
        fl_call_send(call, &(struct answer){.verdict = VERDICT_PROCEED, .message = "send the data"},
                     NULL);
        rpc_call_pause(call->rpc, false);
    } else {
        propose(upload);
    }
}

static void stop_if_overtaken(struct fl_call *call)
{
    if (is_overtaken((struct upload *)call))
        check((struct upload *)call);
}

static uint64_t bytes_to_spool(const struct federation_state *state)
{
    const struct layout *layout = &federation_state_latest(state)->model->layout;
    if (!terms_are_masked(&state->plan.terms))
        return MAX(layout->bytes, layout->elements * sizeof(float));
    const struct masked masked = masked_measure(&state->plan.terms, layout);
    return masked.change_count * masked.word_bytes + masked.buffer_words * sizeof(uint64_t);
}

static void on_answer(struct fl_call *call, const struct answer *answer)
{
    struct upload *upload = (struct upload *)call;
    if (upload->refusal.status != MUSTER_OK)
        fl_call_finish(call, &upload->refusal);
    else if (answer->verdict == VERDICT_PROCEED)
        fl_call_wait_for_slot(call, bytes_to_spool(&call->service->state));
    else
        fl_call_reply(call, answer);
}

static muster_status check_instance(const Muster__V1__NewInstanceRequest *instance,
                                    muster_error *error)
{
    if (MAX(strlen(instance->plan), strlen(instance->changes)) > LIMIT_PLAN_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the plan is larger than the limit of %d bytes", LIMIT_PLAN_BYTES);
    return text_check_name("requestId", instance->request_id, LIMIT_NAME_BYTES, error);
}

static muster_status check_right(const struct rpc_call *rpc, const Muster__V1__UploadRequest *head,
                                 muster_error *error)
{
    const struct identity *identity = rpc_call_identity(rpc);
    const enum identity_kind kind = identity->kind;
    const char *needed = NULL;
    if (head->part_case == PART(UPDATE))
        needed = kind != IDENTITY_CLIENT ? "an update needs a certificate of kind client" : NULL;
    else if (head->part_case == PART(WEIGHTS))
        needed =
            kind == IDENTITY_CLIENT ? "weights need a certificate of kind admin or node" : NULL;
    else if (head->part_case == PART(INSTANCE))
        needed = kind != IDENTITY_ADMIN ? "an instance needs a certificate of kind admin" : NULL;
    else
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "an upload begins with its head: update, weights or instance");
    if (needed != NULL && kind != IDENTITY_UNCHECKED)
        return error_set(error, MUSTER_PERMISSION_DENIED, "%s, not %s", needed,
                         identity_format(identity).text);
    return head->part_case == PART(INSTANCE) ? check_instance(head->instance, error) : MUSTER_OK;
}

static muster_status keep_head(struct upload *upload, const Muster__V1__UploadRequest *head,
                               muster_error *error)
{
    struct fl_service *service = upload->call.service;
    const size_t size = protobuf_c_message_get_packed_size(&head->base);
    const size_t bytes = size > SHORT_HEAD_BYTES ? HEAD_COPIES * size : 0;
    if (service->head_bytes + bytes > service->most_head_bytes)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "other uploads' lists of tensors take their share of --memory-budget; "
                         "try again");
    service->head_bytes += upload->head_bytes = bytes;
    return message_encode(&head->base, &upload->head) ? MUSTER_OK : error_no_memory(error);
}

static void take_head(struct fl_service *service, struct rpc_call *rpc,
                      const struct rpc_method *method, const Muster__V1__UploadRequest *head)
{
    static const struct fl_call_ops ops = {.size = sizeof(struct upload),
                                           .answered = on_answer,
                                           .got_slot = begin,
                                           .view_changed = stop_if_overtaken,
                                           .drained = NULL,
                                           .fini = release};
    muster_error error;
    if (check_right(rpc, head, &error) != MUSTER_OK) {
        rpc_call_finish(rpc, &error);
        return;
    }
    struct upload *upload = fl_call_new(service, rpc, method, &ops);
    if (upload == NULL || (head->part_case == PART(UPDATE) &&
                           !fl_call_set_client(&upload->call, head->update->client)))
        return;
    upload->part = head->part_case;
    rpc_call_pause(rpc, true);
    struct answer answer;
    /* Check the terms at once, or a client that knows nothing of masks would be told for ever that
     * it is early. */
    const bool is_present =
        upload->part == PART(UPDATE) && head->update->attempt == service->view.current.attempt;
    if ((is_present &&
         check_terms(head->update, &service->state.plan.terms, &error) != MUSTER_OK) ||
        keep_head(upload, head, &error) != MUSTER_OK) {
        fl_call_finish(&upload->call, &error);
    } else if (upload->part == PART(UPDATE)) {
        upload->attempt = head->update->attempt;
        upload->noise_id = head->update->noise_id;
        check(upload);
    } else if (upload->part == PART(WEIGHTS)) {
        upload->attempt = head->weights->attempt;
        reviewers_check(&upload->call, check_weights);
    } else if (fl_service_is_in_safe_mode(service, &answer)) {
        fl_call_reply(&upload->call, &answer);
    } else if (head->instance->n_tensors == 0) {
        propose(upload);
    } else {
        fl_call_wait_for_slot(&upload->call, 0);
    }
}

void handle_upload(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    static const Muster__V1__UploadRequest nothing = MUSTER__V1__UPLOAD_REQUEST__INIT;
    const Muster__V1__UploadRequest *part = (const Muster__V1__UploadRequest *)request;
    struct upload *upload = rpc_call_item(rpc);
    if (upload == NULL) {
        take_head(context, rpc, &method_upload, part != NULL ? part : &nothing);
        return;
    }
    muster_error error;
    muster_status status;
    if (part == NULL)
        status = tensor_upload_check_whole(&upload->incoming, &error);
    else if (part->part_case == PART(DATA))
        status = tensor_upload_add(&upload->incoming, part->data.data, part->data.len, &error);
    else
        status =
            error_set(&error, MUSTER_INVALID_ARGUMENT, "only data may follow an upload's head");
    if (part == NULL || (status == MUSTER_OK && part->data.len > 0))
        upload->call.moved_ms = clock_now_ms();
    if (status != MUSTER_OK)
        refuse(upload, &error);
    else if (part == NULL)
        propose(upload);
}

/* Defines the handler of a unary method, as an upload whose head holds all of its values. */
#define HANDLE_WHOLE(name, type, field, part)                                                      \
    void handle_##name(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)       \
    {                                                                                              \
        Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;                         \
        head.part_case = PART(part);                                                               \
        head.field = (Muster__V1__##type *)request;                                                \
        take_head(context, rpc, &method_##name, &head);                                            \
    }

HANDLE_WHOLE(update, UpdateRequest, update, UPDATE)
HANDLE_WHOLE(push_weights, PushWeightsRequest, weights, WEIGHTS)
HANDLE_WHOLE(new_instance, NewInstanceRequest, instance, INSTANCE)
