/* A call's life, and its waits: for the council, for a better answer, and to move a model. */
#include "server/federation/rpc/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    TICK_MS = 100
};

/* Of uploads that are not yet counted. One of any size may be there alone. */
#define MOST_SPOOLED_BYTES (8ULL << 30)

/* A client's certificate, while it has calls under way. */
struct caller {
    size_t visits;
    char name[LIMIT_NAME_BYTES + 1];
};

static muster_status count_in(struct front *front, const struct identity *identity,
                              struct caller **out, muster_error *error)
{
    struct caller *caller = INDEX_FIND(&front->callers, identity->name, struct caller, name);
    if (caller != NULL && caller->visits == LIMIT_TRANSFERS_OF_CALLER)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "client \"%s\" has the limit of %d calls under way; try again",
                         caller->name, LIMIT_TRANSFERS_OF_CALLER);
    if (caller == NULL) {
        caller = calloc(1, sizeof *caller);
        if (caller == NULL || !TEXT_COPY(caller->name, identity->name) ||
            !index_add(&front->callers, caller->name)) {
            free(caller);
            return error_no_memory(error);
        }
    }
    caller->visits++;
    *out = caller;
    return MUSTER_OK;
}

static void visit_free(struct visit *visit)
{
    struct front *front = visit->front;
    visit_leave_line(visit);
    list_remove(&visit->in_front);
    if (visit->proposal != NULL)
        desk_withdraw(front->options.desk, visit->proposal);
    if (visit->caller != NULL && --visit->caller->visits == 0) {
        index_remove(&front->callers, visit->caller->name);
        free(visit->caller);
    }
    if (visit->errand->fini != NULL)
        visit->errand->fini(visit);
    free(visit);
}

static void on_cancelled(void *front UNUSED, void *visit)
{
    visit_free(visit);
}

static void on_drained(void *front UNUSED, void *item)
{
    struct visit *visit = item;
    if (visit->errand->drained != NULL)
        visit->errand->drained(visit);
}

void *visit_new(struct front *front, struct rpc_call *call, const struct rpc_method *method,
                const struct errand *errand)
{
    static const struct rpc_observer observer = {on_cancelled, on_drained};
    if (!front_lets_in(front, call))
        return NULL;
    muster_error error;
    struct visit *visit = calloc(1, errand->size);
    if (visit == NULL) {
        error_no_memory(&error);
        rpc_call_finish(call, &error);
        return NULL;
    }
    *visit = (struct visit){front, errand, call, method, .answered_ms = clock_now_ms()};
    const struct identity *identity = rpc_call_identity(call);
    if (identity->kind == IDENTITY_CLIENT &&
        count_in(front, identity, &visit->caller, &error) != MUSTER_OK) {
        visit_finish(visit, &error);
        return NULL;
    }
    if (front->visits.count == 0)
        loop_after(front->ticker, TICK_MS);
    list_append(&front->visits, &visit->in_front, visit);
    rpc_call_observe(call, &observer, visit);
    return visit;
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

bool visit_name_client(struct visit *visit, const char *stated)
{
    const struct identity *identity = rpc_call_identity(visit->call);
    muster_error error;
    if (check_name(identity, stated, &error) != MUSTER_OK) {
        visit_finish(visit, &error);
        return false;
    }
    TEXT_COPY(visit->client, identity->kind == IDENTITY_UNCHECKED ? stated : identity->name);
    return true;
}

bool visit_may_wait(struct visit *visit, int64_t wait_ms)
{
    if (wait_ms >= 0 && wait_ms <= LIMIT_HOLD_MS) {
        visit->hold_until_ms = clock_now_ms() + wait_ms;
        return true;
    }
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "waitMs is %" PRId64 ": expected 0 to %d", wait_ms,
              LIMIT_HOLD_MS);
    visit_finish(visit, &error);
    return false;
}

void visit_note(const struct visit *visit, const char *wish)
{
    log_write(visit->front->options.log, LOG_LEVEL_INFO, "%s, at %s, asks %s",
              identity_format(rpc_call_identity(visit->call)).text, rpc_call_address(visit->call),
              wish);
}

void visit_finish(struct visit *visit, const muster_error *error)
{
    rpc_call_finish(visit->call, error);
    visit_free(visit);
}

void visit_run_out_of_memory(struct visit *visit)
{
    muster_error error;
    error_no_memory(&error);
    visit_finish(visit, &error);
}

void visit_send(struct visit *visit, const struct answer *answer, Muster__V1__ModelHead *head)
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
    const ProtobufCMessageDescriptor *type = visit->method->response;
    rpc_call_send(visit->call, type == part.base.descriptor    ? &part.base
                               : type == notes.base.descriptor ? &notes.base
                                                               : &message.base);
    visit->front->verdicts[answer->verdict]++;
    visit->answered_ms = clock_now_ms();
}

void visit_conclude(struct visit *visit, const struct answer *answer)
{
    visit_send(visit, answer, NULL);
    visit_finish(visit, NULL);
}

void visit_propose(struct visit *visit, const Muster__V1__Proposal *message, struct model *upload)
{
    visit->proposal = proposal_new(message, upload, visit);
    if (visit->proposal != NULL)
        desk_propose(visit->front->options.desk, visit->proposal);
    else
        visit_run_out_of_memory(visit);
}

void visit_hear(struct proposal *proposal)
{
    struct visit *visit = proposal->owner;
    if (visit != NULL) {
        visit->proposal = NULL;
        if (proposal->refusal.status != MUSTER_OK)
            visit_finish(visit, &proposal->refusal);
        else
            visit->errand->answered(visit, &proposal->answer);
    }
    proposal_free(proposal);
}

void visit_hold(struct visit *visit, const struct answer *answer)
{
    struct front *front = visit->front;
    /* Another server may be out of safe mode. */
    const bool is_final =
        answer->verdict == VERDICT_FINISHED || answer->verdict == VERDICT_SAFE_MODE;
    visit_leave_line(visit);
    if (is_final || clock_now_ms() >= visit->hold_until_ms ||
        front->held.count >= front->most_held) {
        visit_conclude(visit, answer);
        return;
    }
    visit->held_answer = *answer;
    list_append(&front->held, &visit->in_line, visit);
}

void visit_queue(struct visit *visit, uint64_t spooled_bytes)
{
    visit_leave_line(visit);
    visit->spooled_bytes = spooled_bytes;
    list_append(&visit->front->queued, &visit->in_line, visit);
    loop_soon(visit->front->usher);
}

void visit_leave_line(struct visit *visit)
{
    struct front *front = visit->front;
    if (visit_is_seated(visit))
        front->spooled_bytes -= visit->spooled_bytes;
    if (visit->in_line.list != NULL && front->queued.count > 0)
        loop_soon(front->usher);
    list_remove(&visit->in_line);
}

void visits_seat(struct front *front)
{
    for (struct visit *visit; (visit = list_first(&front->queued)) != NULL;) {
        const bool has_disk = front->spooled_bytes == 0 || visit->spooled_bytes == 0 ||
                              front->spooled_bytes + visit->spooled_bytes <= MOST_SPOOLED_BYTES;
        if (front->moving.count >= front->most_moving || !has_disk)
            return;
        front->spooled_bytes += visit->spooled_bytes;
        list_append(&front->moving, &visit->in_line, visit);
        visit->moved_ms = clock_now_ms();
        visit->errand->seated(visit);
    }
}

static void tick(struct visit *visit, int64_t now_ms)
{
    const int64_t quiet_ms = now_ms - visit->moved_ms;
    const bool is_moving = visit_is_seated(visit) && visit->proposal == NULL;
    if (visit->in_line.list == &visit->front->held && now_ms >= visit->hold_until_ms) {
        /* It has done its waiting here. */
        visit->held_answer.retry_ms = 0;
        visit_conclude(visit, &visit->held_answer);
    } else if (is_moving && quiet_ms >= LIMIT_TRANSFER_STALL_MS) {
        muster_error error;
        error_set(&error, MUSTER_DEADLINE_EXCEEDED, "the transfer stood still for %s",
                  text_duration(quiet_ms).text);
        visit_finish(visit, &error);
    } else if (now_ms - visit->answered_ms >= PENDING_INTERVAL_MS &&
               (is_moving ? visit->method->streams_requests : visit->method->streams_responses)) {
        visit_send(visit, &(struct answer){VERDICT_PENDING}, NULL);
    }
}

void visits_tick(struct front *front)
{
    const int64_t now_ms = clock_now_ms();
    LIST_EACH (struct visit, visit, &front->visits, in_front)
        tick(visit, now_ms);
    if (front->visits.count > 0)
        loop_after(front->ticker, TICK_MS);
}
