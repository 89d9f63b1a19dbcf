#include "client/comm/postbox.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEADER_BYTES = sizeof(struct header)
};

/* On a match, it also tells a receive with room to spare how much is coming. */
static enum step check_match(const struct postbox *box, const struct header *sent,
                             const muster_request *receive, muster_error *error)
{
    const struct message *message = &receive->message;
    const struct header *expected = &message->header;
    struct header fitting = *expected;
    if (message->count != NULL && sent->count < expected->count) {
        fitting.count = sent->count;
        fitting.length = sent->count * (expected->length / expected->count);
    }
    if (memcmp(sent, &fitting, sizeof *sent) == 0) {
        if (message->count != NULL)
            *message->count = sent->count;
        return STEP_PROGRESS;
    }
    error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, box->peer_rank,
                "ranks disagree on the %s of a message with tag %d: rank %d sent %" PRIu64
                " of %s, rank %d expected %s%" PRIu64 " of %s",
                sent->dtype != expected->dtype ? "dtype" : "count", sent->root, box->peer_rank,
                sent->count, header_arguments(sent).dtype, box->own_rank,
                message->count != NULL ? "at most " : "", expected->count,
                header_arguments(expected).dtype);
    return STEP_MISMATCH;
}

static muster_request *find_in(const struct list *receives, int32_t tag)
{
    LIST_EACH (muster_request, receive, receives, in_runner) {
        if (receive->message.header.root == tag)
            return receive;
    }
    return NULL;
}

static muster_request *find_receive(const struct postbox *box, int32_t tag)
{
    muster_request *own = find_in(&box->receives, tag);
    muster_request *open = find_in(&box->shared->open_receives, tag);
    return own == NULL || (open != NULL && open->message.turn < own->message.turn) ? open : own;
}

static enum step refuse_early(const struct postbox *box, const struct header *header,
                              muster_error *error)
{
    error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, box->peer_rank,
                "rank %d cannot set aside %" PRIu64
                " bytes with tag %d from rank %d: the limit is %d in all; start that receive first",
                box->own_rank, header->length, header->root, box->peer_rank, LIMIT_EARLY_BYTES);
    return STEP_MISMATCH;
}

static struct early *early_new(struct postbox *box, const struct header *header,
                               muster_error *error)
{
    const size_t room = LIMIT_EARLY_BYTES - box->shared->early_bytes;
    struct early *early =
        room >= EARLY_OVERHEAD_BYTES && header->length <= room - EARLY_OVERHEAD_BYTES
            ? malloc(sizeof *early + header->length)
            : NULL;
    if (early == NULL) {
        refuse_early(box, header, error);
        return NULL;
    }
    *early = (struct early){.header = *header};
    box->shared->early_bytes += EARLY_OVERHEAD_BYTES + header->length;
    return early;
}

static void early_free(struct postbox *box, struct early *early)
{
    if (early == NULL)
        return;
    box->shared->early_bytes -= EARLY_OVERHEAD_BYTES + early->header.length;
    free(early);
}

/* Takes a whole message, even if it fails. */
static enum step set_aside(struct postbox *box, struct early *early, muster_error *error)
{
    if (early_messages_add(&box->early, early))
        return STEP_PROGRESS;
    refuse_early(box, &early->header, error);
    early_free(box, early);
    return STEP_MISMATCH;
}

static void note_progress(const struct postbox *box, const muster_request *request)
{
    box->shared->oldest_moved_turn = MIN(box->shared->oldest_moved_turn, request->message.turn);
}

static void complete(const struct postbox *box, muster_request *request)
{
    if (request->message.source != NULL)
        *request->message.source = box->peer_rank;
    note_progress(box, request);
    list_remove(&request->in_runner);
    request_end(request, NULL);
}

static enum step hand_over(const struct postbox *box, const struct header *header,
                           const uint8_t *data, muster_request *receive, muster_error *error)
{
    if (check_match(box, header, receive, error) != STEP_PROGRESS)
        return STEP_MISMATCH;
    if (header->length > 0)
        memcpy(receive->message.data, data, header->length);
    complete(box, receive);
    return STEP_PROGRESS;
}

/* Gives the oldest whole message with this tag to the oldest receive for it, if there are both. */
enum step postbox_match(struct postbox *box, int32_t tag, muster_error *error)
{
    muster_request *receive = find_receive(box, tag);
    struct early *early = receive != NULL ? early_messages_take(&box->early, tag) : NULL;
    if (early == NULL)
        return STEP_PROGRESS;
    const enum step step = hand_over(box, &early->header, early->data, receive, error);
    early_free(box, early);
    return step;
}

static enum step send_to_self(struct postbox *box, muster_request *send, muster_error *error)
{
    const struct message *message = &send->message;
    muster_request *receive = find_receive(box, message->header.root);
    struct early *early = receive == NULL ? early_new(box, &message->header, error) : NULL;
    if (receive != NULL
            ? hand_over(box, &message->header, message->data, receive, error) != STEP_PROGRESS
            : early == NULL)
        return STEP_MISMATCH;
    if (early != NULL && message->header.length > 0)
        memcpy(early->data, message->data, message->header.length);
    if (early != NULL && set_aside(box, early, error) != STEP_PROGRESS)
        return STEP_MISMATCH;
    complete(box, send);
    return STEP_PROGRESS;
}

enum step postbox_add(struct postbox *box, muster_request *request, muster_error *error)
{
    const struct message *message = &request->message;
    list_append(message->is_send ? &box->sends : &box->receives, &request->in_runner, request);
    if (!message->is_send)
        return postbox_match(box, message->header.root, error);
    return box->peer_rank == box->own_rank ? send_to_self(box, request, error) : STEP_PROGRESS;
}

static enum step step_of(ssize_t moved)
{
    return moved > 0 ? STEP_PROGRESS : moved == 0 ? STEP_BLOCKED : STEP_HANG_UP;
}

enum step postbox_send(struct postbox *box, struct link *link)
{
    muster_request *request = list_first(&box->sends);
    const struct message *message = &request->message;
    const size_t of_header = MIN(box->sent, HEADER_BYTES);
    const size_t left = message->header.length - (box->sent - of_header);
    if (of_header < HEADER_BYTES || left > 0) {
        const ssize_t taken = link->ops->send(
            link, (const uint8_t *)&message->header + of_header, HEADER_BYTES - of_header,
            left > 0 ? message->data + (box->sent - of_header) : NULL, left);
        box->sent += (size_t)MAX(taken, 0);
        if (taken > 0)
            note_progress(box, request);
        return step_of(taken);
    }
    const int flushed = link->ops->flush(link);
    if (flushed > 0) {
        box->sent = 0;
        complete(box, request);
    }
    return step_of(flushed);
}

/* Once the header is whole. No earlier message with its tag is waiting, or a receive would not be.
 */
static enum step route(struct postbox *box, muster_error *error)
{
    muster_request *receive = find_receive(box, box->header.root);
    box->received = 0;
    if (receive == NULL) {
        box->arriving = early_new(box, &box->header, error);
        box->shared->missing_bytes += box->arriving != NULL ? box->header.length : 0;
        return box->arriving != NULL ? STEP_PROGRESS : STEP_BLOCKED;
    }
    list_remove(&receive->in_runner);
    box->taker = receive;
    return check_match(box, &box->header, receive, error);
}

static enum step conclude(struct postbox *box, muster_error *error)
{
    muster_request *taker = box->taker;
    struct early *early = box->arriving;
    box->header_done = 0;
    box->taker = NULL;
    box->arriving = NULL;
    if (taker != NULL) {
        complete(box, taker);
        return STEP_PROGRESS;
    }
    const enum step step = set_aside(box, early, error);
    return step == STEP_PROGRESS ? postbox_match(box, box->header.root, error) : step;
}

enum step postbox_receive(struct postbox *box, struct link *link, muster_error *error)
{
    if (box->header_done < HEADER_BYTES) {
        const ssize_t got = link->ops->receive(link, (uint8_t *)&box->header + box->header_done,
                                               HEADER_BYTES - box->header_done);
        box->header_done += (size_t)MAX(got, 0);
        return box->header_done == HEADER_BYTES ? route(box, error) : step_of(got);
    }
    if (postbox_is_jammed(box))
        return route(box, error);
    if (box->received == box->header.length)
        return conclude(box, error);
    uint8_t *data = box->taker != NULL ? box->taker->message.data : box->arriving->data;
    const ssize_t got =
        link->ops->receive(link, data + box->received, box->header.length - box->received);
    box->received += (size_t)MAX(got, 0);
    if (got > 0 && box->taker != NULL)
        note_progress(box, box->taker);
    else if (got > 0)
        box->shared->missing_bytes -= (size_t)got;
    return step_of(got);
}

void postbox_clear(struct postbox *box, const muster_error *error)
{
    muster_request *request;
    while ((request = list_pop(&box->sends)) != NULL ||
           (request = list_pop(&box->receives)) != NULL)
        request_end(request, error);
    if (box->taker != NULL)
        request_end(box->taker, error);
    if (box->arriving != NULL)
        box->shared->missing_bytes -= box->header.length - box->received;
    early_free(box, box->arriving);
    for (struct early *early; (early = early_messages_take_any(&box->early)) != NULL;)
        early_free(box, early);
    box->taker = NULL;
    box->arriving = NULL;
}
