/* The calls of secure aggregation, but for the masked update. */
#include "server/federation/rpc/parts.h"

#include <inttypes.h>

#include "common/base/clock.h"

enum {
    NOTES_OF_PART = 12, /* The largest make about a chunk. */
    RETRY_MS = 100
};

struct reading {
    struct visit visit;
    uint64_t attempt;
    enum stage stage;
    struct board *board; /* Held, once its notes are on their way. */
    size_t place;        /* The caller's, in the roster. */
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

/* A key of low order would make every other client fail. */
static muster_status check_post(const Muster__V1__PostNoteRequest *post, muster_error *error)
{
    static const uint8_t any[SECRET_BYTES] = {1};
    uint8_t agreed[SECRET_BYTES];
    const Muster__V1__Note *note = post->note;
    if (note == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "note is missing");
    if (check_round(post->round, SECURE_ROUND(UPDATE), error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    /* Only the council knows for how many it must have shares. */
    const size_t each = post->round == SECURE_ROUND(SHARES) ? SEALED_BYTES : SECRET_BYTES;
    const muster_status status =
        note_check(note, post->round, MIN(note->shares.len / each, LIMIT_MASKED_CLIENTS), error);
    if (status == MUSTER_OK && post->round == SECURE_ROUND(KEYS) &&
        !(key_agree(any, note->share_key.data, agreed) &&
          key_agree(any, note->mask_key.data, agreed)))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the note has a key of low order");
    return status;
}

void handle_post_note(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    static const struct errand errand = {sizeof(struct visit), visit_conclude};
    const Muster__V1__PostNoteRequest *post = (const Muster__V1__PostNoteRequest *)request;
    muster_error error;
    if (check_post(post, &error) != MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    struct visit *visit = visit_new(context, call, &method_post_note, &errand);
    if (visit == NULL || !visit_name_client(visit, post->note->client))
        return;
    Muster__V1__Note note = *post->note;
    note.client = visit->client;
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = PROPOSAL(NOTE);
    message.attempt = post->attempt;
    message.round = post->round;
    message.note = &note;
    visit_propose(visit, &message, NULL);
}

static struct answer judge(const struct reading *reading)
{
    const struct view *view = &reading->visit.front->view;
    struct answer answer;
    if (front_is_closed(reading->visit.front, &answer))
        return answer;
    /* Every server has seen an attempt begin before any takes a note for it. */
    if (reading->attempt != view->current.attempt || view->board == NULL ||
        view->phase > PHASE_UPDATE)
        return answer_of(VERDICT_LATE, 0, "late: attempt %" PRIu64 " is over; start again",
                         reading->attempt);
    if (reading->stage >= view->stage)
        return answer_of(VERDICT_EARLY, RETRY_MS, "early: that round has not closed");
    const struct notes *notes = &view->board->stages[reading->stage];
    if (notes_find(notes, reading->visit.client) == notes->count)
        return answer_of(VERDICT_LATE, 0, "late: that round closed without this client");
    return answer_of(VERDICT_ACCEPTED, 0, "%zu clients have answered", notes->count);
}

static void offer(struct visit *visit)
{
    struct reading *reading = (struct reading *)visit;
    if (reading->board != NULL)
        return;
    const struct answer answer = judge(reading);
    if (answer.verdict == VERDICT_EARLY) {
        visit_hold(visit, &answer);
    } else if (answer.verdict != VERDICT_ACCEPTED) {
        visit_conclude(visit, &answer);
    } else if (!visit_is_seated(visit)) {
        visit_queue(visit, 0);
    } else {
        reading->board = board_hold(visit->front->view.board);
        reading->place = notes_find(&reading->board->stages[STAGE_KEYS], visit->client);
        visit_send(visit, &answer, NULL);
    }
}

static void send_more(struct visit *visit)
{
    struct reading *reading = (struct reading *)visit;
    if (reading->board == NULL)
        return;
    const struct notes *notes = &reading->board->stages[reading->stage];
    Muster__V1__Note copies[NOTES_OF_PART];
    Muster__V1__Note *pointers[NOTES_OF_PART];
    Muster__V1__NotesPart part = MUSTER__V1__NOTES_PART__INIT;
    part.notes = pointers;
    for (; part.n_notes < NOTES_OF_PART && reading->sent < notes->count; part.n_notes++) {
        Muster__V1__Note *copy = pointers[part.n_notes] = &copies[part.n_notes];
        *copy = *notes->each[reading->sent++];
        if (reading->stage == STAGE_SHARES)
            copy->shares = (ProtobufCBinaryData){SEALED_BYTES,
                                                 copy->shares.data + reading->place * SEALED_BYTES};
    }
    visit->moved_ms = clock_now_ms();
    if (part.n_notes > 0)
        rpc_call_send(visit->call, &part.base);
    else
        visit_finish(visit, NULL);
}

static void release(struct visit *visit)
{
    board_release(((struct reading *)visit)->board);
}

void handle_get_notes(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    static const struct errand errand = {
        sizeof(struct reading), NULL, offer, offer, send_more, release};
    const Muster__V1__GetNotesRequest *get = (const Muster__V1__GetNotesRequest *)request;
    muster_error error;
    if (check_round(get->round, SECURE_ROUND(RECONSTRUCT), &error) != MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    struct reading *reading = visit_new(context, call, &method_get_notes, &errand);
    if (reading == NULL || !visit_name_client(&reading->visit, get->client) ||
        !visit_may_wait(&reading->visit, get->wait_ms))
        return;
    reading->attempt = get->attempt;
    reading->stage = (enum stage)get->round;
    offer(&reading->visit);
}
