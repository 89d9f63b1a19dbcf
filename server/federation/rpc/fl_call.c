#include "server/federation/rpc/fl_call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/index.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/net/loop.h"
#include "common/pki/identity.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/rpc/server.h"

enum {
    TICK_MS = 100
};

/* The disk space for uploads that are not yet counted. A single upload may exceed it. */
#define MOST_SPOOLED_BYTES (8ULL << 30)

/* The number of calls that are under way with one client certificate. */
struct caller {
    size_t calls;
    char name[LIMIT_NAME_BYTES + 1];
};

static muster_status count_call(struct fl_service *service, const struct identity *identity,
                                struct caller **out, muster_error *error)
{
    struct caller *caller = INDEX_FIND(&service->callers, identity->name, struct caller, name);
    if (caller != NULL && caller->calls == LIMIT_TRANSFERS_OF_CALLER)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "client \"%s\" has the limit of %d calls under way; try again",
                         caller->name, LIMIT_TRANSFERS_OF_CALLER);
    if (caller == NULL) {
        caller = calloc(1, sizeof *caller);
        if (caller == NULL || !TEXT_COPY(caller->name, identity->name) ||
            !index_add(&service->callers, caller->name)) {
            free(caller);
            return error_no_memory(error);
        }
    }
    caller->calls++;
    *out = caller;
    return MUSTER_OK;
}

static void fl_call_free(struct fl_call *call)
{
    struct fl_service *service = call->service;
    fl_call_dequeue(call);
    list_remove(&call->in_service);
    if (call->proposal != NULL)
        proposal_queue_withdraw(service->options.queue, call->proposal);
    if (call->caller != NULL && --call->caller->calls == 0) {
        index_remove(&service->callers, call->caller->name);
        free(call->caller);
    }
    if (call->ops->fini != NULL)
        call->ops->fini(call);
    free(call);
}

static void on_cancelled(void *service UNUSED, void *call)
{
    fl_call_free(call);
}

static void on_drained(void *service UNUSED, void *item)
{
    struct fl_call *call = item;
    if (call->ops->drained != NULL)
        call->ops->drained(call);
}

void *fl_call_new(struct fl_service *service, struct rpc_call *rpc, const struct rpc_method *method,
                  const struct fl_call_ops *ops)
{
    static const struct rpc_observer observer = {on_cancelled, on_drained};
    if (!fl_service_check_job(service, rpc))
        return NULL;
    muster_error error;
    struct fl_call *call = calloc(1, ops->size);
    if (call == NULL) {
        error_no_memory(&error);
        rpc_call_finish(rpc, &error);
        return NULL;
    }
    *call = (struct fl_call){.service = service,
                             .ops = ops,
                             .rpc = rpc,
                             .method = method,
                             .answered_ms = clock_now_ms()};
    const struct identity *identity = rpc_call_identity(rpc);
    if (identity->kind == IDENTITY_CLIENT &&
        count_call(service, identity, &call->caller, &error) != MUSTER_OK) {
        fl_call_finish(call, &error);
        return NULL;
    }
    if (service->calls.count == 0)
        loop_after(service->ticker, TICK_MS);
    list_append(&service->calls, &call->in_service, call);
    rpc_call_observe(rpc, &observer, call);
    return call;
}

static muster_status check_name(const struct identity *identity, const char *stated,
                                muster_error *error)
{
    if (identity->kind == IDENTITY_UNCHECKED && stated[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "client is missing: without TLS, a client must state its name");
    if (identity->kind != IDENTITY_UNCHECKED && stated[0] != '\0' &&
        strcmp(stated, identity->name) != 0)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "client is \"%.128s\", but the certificate is for \"%s\"", stated,
                         identity->name);
    return text_check_name("client", stated, LIMIT_NAME_BYTES, error);
}

bool fl_call_set_client(struct fl_call *call, const char *stated)
{
    const struct identity *identity = rpc_call_identity(call->rpc);
    muster_error error;
    if (check_name(identity, stated, &error) != MUSTER_OK) {
        fl_call_finish(call, &error);
        return false;
    }
    TEXT_COPY(call->client, identity->kind == IDENTITY_UNCHECKED ? stated : identity->name);
    return true;
}

bool fl_call_set_wait(struct fl_call *call, int64_t wait_ms)
{
    if (wait_ms >= 0 && wait_ms <= LIMIT_HOLD_MS) {
        call->hold_until_ms = clock_now_ms() + wait_ms;
        return true;
    }
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "waitMs is %" PRId64 ": expected 0 to %d", wait_ms,
              LIMIT_HOLD_MS);
    fl_call_finish(call, &error);
    return false;
}

void fl_call_log_request(const struct fl_call *call, const char *request)
{
    log_write(call->service->options.log, LOG_LEVEL_INFO, "%s, at %s, asks %s",
              identity_format(rpc_call_identity(call->rpc)).text, rpc_call_address(call->rpc),
              request);
}

void fl_call_finish(struct fl_call *call, const muster_error *error)
{
    rpc_call_finish(call->rpc, error);
    fl_call_free(call);
}

void fl_call_run_out_of_memory(struct fl_call *call)
{
    muster_error error;
    error_no_memory(&error);
    fl_call_finish(call, &error);
}

void fl_call_send(struct fl_call *call, const struct answer *answer, Muster__V1__ModelHead *head)
{
    Muster__V1__Answer message = MUSTER__V1__ANSWER__INIT;
    message.verdict = (Muster__V1__FederationVerdict)answer->verdict;
    message.message = (char *)answer->message;
    message.retry_after_ms = answer->retry_ms;
    message.is_repeat = answer->is_repeat;
    Muster__V1__ModelPart part = MUSTER__V1__MODEL_PART__INIT;
    part.answer = &message;
    part.head = head;
    Muster__V1__NotesPart notes = MUSTER__V1__NOTES_PART__INIT;
    notes.answer = &message;
    const ProtobufCMessageDescriptor *type = call->method->response;
    rpc_call_send(call->rpc, type == part.base.descriptor    ? &part.base
                             : type == notes.base.descriptor ? &notes.base
                                                             : &message.base);
    call->service->verdicts[answer->verdict]++;
    call->answered_ms = clock_now_ms();
}

void fl_call_reply(struct fl_call *call, const struct answer *answer)
{
    fl_call_send(call, answer, NULL);
    fl_call_finish(call, NULL);
}

void fl_call_propose(struct fl_call *call, const Muster__V1__Proposal *message,
                     struct model *upload)
{
    call->proposal = proposal_new(message, upload, call);
    if (call->proposal != NULL)
        proposal_queue_add(call->service->options.queue, call->proposal);
    else
        fl_call_run_out_of_memory(call);
}

void fl_call_take_answer(struct proposal *proposal)
{
    struct fl_call *call = proposal->owner;
    if (call != NULL) {
        call->proposal = NULL;
        if (proposal->refusal.status != MUSTER_OK)
            fl_call_finish(call, &proposal->refusal);
        else
            call->ops->answered(call, &proposal->answer);
    }
    proposal_free(proposal);
}

void fl_call_hold(struct fl_call *call, const struct answer *answer)
{
    struct fl_service *service = call->service;
    /* A call is not held in safe mode, because another server may be able to answer it. */
    const bool is_final =
        answer->verdict == VERDICT_FINISHED || answer->verdict == VERDICT_SAFE_MODE;
    fl_call_dequeue(call);
    if (is_final || clock_now_ms() >= call->hold_until_ms ||
        service->held.count >= service->most_held) {
        fl_call_reply(call, answer);
        return;
    }
    call->held_answer = *answer;
    list_append(&service->held, &call->in_queue, call);
}

void fl_call_wait_for_slot(struct fl_call *call, uint64_t spooled_bytes)
{
    fl_call_dequeue(call);
    call->spooled_bytes = spooled_bytes;
    list_append(&call->service->queued, &call->in_queue, call);
    loop_soon(call->service->slot_timer);
}

void fl_call_dequeue(struct fl_call *call)
{
    struct fl_service *service = call->service;
    if (fl_call_has_slot(call))
        service->spooled_bytes -= call->spooled_bytes;
    if (call->in_queue.list != NULL && service->queued.count > 0)
        loop_soon(service->slot_timer);
    list_remove(&call->in_queue);
}

void fl_calls_assign_slots(struct fl_service *service)
{
    for (struct fl_call *call; (call = list_first(&service->queued)) != NULL;) {
        const bool has_disk = service->spooled_bytes == 0 || call->spooled_bytes == 0 ||
                              service->spooled_bytes + call->spooled_bytes <= MOST_SPOOLED_BYTES;
        if (service->transferring.count >= service->slot_count || !has_disk)
            return;
        service->spooled_bytes += call->spooled_bytes;
        list_append(&service->transferring, &call->in_queue, call);
        call->moved_ms = clock_now_ms();
        call->ops->got_slot(call);
    }
}

static void tick(struct fl_call *call, int64_t now_ms)
{
    const int64_t quiet_ms = now_ms - call->moved_ms;
    const bool is_transferring = fl_call_has_slot(call) && call->proposal == NULL;
    if (call->in_queue.list == &call->service->held && now_ms >= call->hold_until_ms) {
        /* The caller has already waited here, so it may ask again at once. */
        call->held_answer.retry_ms = 0;
        fl_call_reply(call, &call->held_answer);
    } else if (is_transferring && quiet_ms >= LIMIT_TRANSFER_STALL_MS) {
        muster_error error;
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "the transfer stood still for %s",
                  text_duration(quiet_ms).text);
        fl_call_finish(call, &error);
    } else if (now_ms - call->answered_ms >= PENDING_INTERVAL_MS &&
               (is_transferring ? call->method->streams_requests
                                : call->method->streams_responses)) {
        fl_call_send(call, &(struct answer){.verdict = VERDICT_PENDING}, NULL);
    }
}

void fl_calls_tick(struct fl_service *service)
{
    const int64_t now_ms = clock_now_ms();
    LIST_EACH (struct fl_call, call, &service->calls, in_service)
        tick(call, now_ms);
    if (service->calls.count > 0)
        loop_after(service->ticker, TICK_MS);
}
