#include "server/federation/rpc/notes.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/federated/primitives.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/protocol/federation/masking.h"
#include "common/rpc/server.h"
#include "server/federation/core/note_store.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/fl_call.h"
#include "server/federation/rpc/service_state.h"

enum {
    /* The notes in one message. This many of the largest notes make about one chunk. */
    NOTES_OF_PART = 12,
    RETRY_MS = 100
};

struct notes_download {
    struct fl_call call;
    uint64_t attempt;
    enum stage stage;
    /* A reference to the notes, once their transfer has begun. */
    struct note_store *note_store;
    size_t place; /* The caller's index among the clients of the keys round. */
    size_t sent;
};

static muster_status check_round(Muster__V1__SecureRound round, Muster__V1__SecureRound excepted,
                                 muster_error *error)
{
    if (round >= SECURE_ROUND(KEYS) && round <= SECURE_ROUND(RECONSTRUCT) && round != excepted)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "round is %d: expected 1 to %d, but not %d",
                     (int)round, (int)SECURE_ROUND(RECONSTRUCT), (int)excepted);
}

/* Checks a note's form. A key of low order is refused here, because it would make every other
 * client fail. */
static muster_status check_post(const Muster__V1__PostNoteRequest *post, muster_error *error)
{
    static const uint8_t any[SECRET_BYTES] = {1};
    uint8_t agreed[SECRET_BYTES];
    const Muster__V1__Note *note = post->note;
    if (note == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "note is missing");
    if (check_round(post->round, SECURE_ROUND(UPDATE), error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    /* Only the replica knows how many shares the note must have, so any whole number passes
     * here. */
    const size_t each = post->round == SECURE_ROUND(SHARES) ? SEALED_BYTES : SECRET_BYTES;
    const muster_status status =
        note_check(note, post->round, MIN(note->shares.len / each, LIMIT_MASKED_CLIENTS), error);
    if (status == MUSTER_OK && post->round == SECURE_ROUND(KEYS) &&
        !(key_agree(any, note->share_key.data, agreed) &&
          key_agree(any, note->mask_key.data, agreed)))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the note has a key of low order");
    return status;
}

void handle_post_note(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    static const struct fl_call_ops ops = {.size = sizeof(struct fl_call),
                                           .answered = fl_call_reply};
    const Muster__V1__PostNoteRequest *post = (const Muster__V1__PostNoteRequest *)request;
    muster_error error;
    if (check_post(post, &error) != MUSTER_OK) {
        rpc_call_finish(rpc, &error);
        return;
    }
    struct fl_call *call = fl_call_new(context, rpc, &method_post_note, &ops);
    if (call == NULL || !fl_call_set_client(call, post->note->client))
        return;
    Muster__V1__Note note = *post->note;
    note.client = call->client;
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(NOTE);
    message.attempt = post->attempt;
    message.round = post->round;
    message.note = &note;
    fl_call_propose(call, &message, NULL);
}

static struct answer judge(const struct notes_download *download)
{
    const struct replica_view *view = &download->call.service->view;
    struct answer answer;
    if (fl_service_is_in_safe_mode(download->call.service, &answer))
        return answer;
    /* Every server has seen an attempt begin before any takes a note for it, so an unknown attempt
     * is over. */
    if (download->attempt != view->current.attempt || view->note_store == NULL ||
        view->phase > PHASE_UPDATE)
        return answer_of(VERDICT_LATE, 0, "late: attempt %" PRIu64 " is over; start again",
                         download->attempt);
    if (download->stage >= view->stage)
        return answer_of(VERDICT_EARLY, RETRY_MS, "early: that round has not closed");
    const struct notes *notes = &view->note_store->stages[download->stage];
    if (notes_find(notes, download->call.client) == notes->count)
        return answer_of(VERDICT_LATE, 0, "late: that round closed without this client");
    return answer_of(VERDICT_ACCEPTED, 0, "%zu clients have answered", notes->count);
}

static void offer(struct fl_call *call)
{
    struct notes_download *download = (struct notes_download *)call;
    if (download->note_store != NULL)
        return;
    const struct answer answer = judge(download);
    if (answer.verdict == VERDICT_EARLY) {
        fl_call_hold(call, &answer);
    } else if (answer.verdict != VERDICT_ACCEPTED) {
        fl_call_reply(call, &answer);
    } else if (!fl_call_has_slot(call)) {
        fl_call_wait_for_slot(call, 0);
    } else {
        download->note_store = note_store_hold(call->service->view.note_store);
        download->place = notes_find(&download->note_store->stages[STAGE_KEYS], call->client);
        fl_call_send(call, &answer, NULL);
    }
}

static void send_more(struct fl_call *call)
{
    struct notes_download *download = (struct notes_download *)call;
    if (download->note_store == NULL)
        return;
    const struct notes *notes = &download->note_store->stages[download->stage];
    Muster__V1__Note copies[NOTES_OF_PART];
    Muster__V1__Note *pointers[NOTES_OF_PART];
    Muster__V1__NotesPart part = MUSTER__V1__NOTES_PART__INIT;
    part.notes = pointers;
    for (; part.n_notes < NOTES_OF_PART && download->sent < notes->count; part.n_notes++) {
        Muster__V1__Note *copy = pointers[part.n_notes] = &copies[part.n_notes];
        *copy = *notes->each[download->sent++];
        if (download->stage == STAGE_SHARES)
            copy->shares = (ProtobufCBinaryData){SEALED_BYTES, copy->shares.data +
                                                                   download->place * SEALED_BYTES};
    }
    call->moved_ms = clock_now_ms();
    if (part.n_notes > 0)
        rpc_call_send(call->rpc, &part.base);
    else
        fl_call_finish(call, NULL);
}

static void release(struct fl_call *call)
{
    note_store_release(((struct notes_download *)call)->note_store);
}

void handle_get_notes(void *context, struct rpc_call *rpc, const ProtobufCMessage *request)
{
    static const struct fl_call_ops ops = {.size = sizeof(struct notes_download),
                                           .answered = NULL,
                                           .got_slot = offer,
                                           .view_changed = offer,
                                           .drained = send_more,
                                           .fini = release};
    const Muster__V1__GetNotesRequest *get = (const Muster__V1__GetNotesRequest *)request;
    muster_error error;
    if (check_round(get->round, SECURE_ROUND(RECONSTRUCT), &error) != MUSTER_OK) {
        rpc_call_finish(rpc, &error);
        return;
    }
    struct notes_download *download = fl_call_new(context, rpc, &method_get_notes, &ops);
    if (download == NULL || !fl_call_set_client(&download->call, get->client) ||
        !fl_call_set_wait(&download->call, get->wait_ms))
        return;
    download->attempt = get->attempt;
    download->stage = (enum stage)get->round;
    offer(&download->call);
}
