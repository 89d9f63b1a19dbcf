#include "client/p2p/p2p_match.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/executor/header.h"
#include "client/link/link.h"
#include "common/base/list.h"

/* Checks that a message fits its receive. If the receive accepts shorter messages, this also gives
 * it the count. */
static enum step check_match(const struct p2p_match *match, const struct header *sent,
                             const struct p2p_message *receive, muster_error *error)
{
    const struct header *expected = &receive->header;
    struct header fitting = *expected;
    if (receive->count != NULL && sent->count < expected->count) {
        fitting.count = sent->count;
        fitting.length = sent->count * (expected->length / expected->count);
    }
    if (memcmp(sent, &fitting, sizeof *sent) == 0) {
        if (receive->count != NULL)
            *receive->count = sent->count;
        return STEP_PROGRESS;
    }
    error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, match->peer_rank,
                "ranks disagree on the %s of a message with tag %d: rank %d sent %" PRIu64
                " of %s, rank %d expected %s%" PRIu64 " of %s",
                sent->dtype != expected->dtype ? "dtype" : "count", sent->root, match->peer_rank,
                sent->count, header_arguments(sent).dtype, match->own_rank,
                receive->count != NULL ? "at most " : "", expected->count,
                header_arguments(expected).dtype);
    return STEP_MISMATCH;
}

static struct p2p_message *find_in(const struct list *receives, int32_t tag)
{
    LIST_EACH (struct p2p_message, receive, receives, entry) {
        if (receive->header.root == tag)
            return receive;
    }
    return NULL;
}

static struct p2p_message *find_receive(const struct p2p_match *match, int32_t tag)
{
    struct p2p_message *own = find_in(&match->receives, tag);
    struct p2p_message *open = find_in(&match->shared->any_source_receives, tag);
    return own == NULL || (open != NULL && open->number < own->number) ? open : own;
}

static enum step refuse_unexpected(const struct p2p_match *match, const struct header *header,
                                   muster_error *error)
{
    error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, match->peer_rank,
                "rank %d cannot set aside %" PRIu64
                " bytes with tag %d from rank %d: the limit is %d in all; start that receive first",
                match->own_rank, header->length, header->root, match->peer_rank,
                LIMIT_UNEXPECTED_BYTES);
    return STEP_MISMATCH;
}

static struct unexpected_message *unexpected_new(struct p2p_match *match,
                                                 const struct header *header, muster_error *error)
{
    const size_t room = LIMIT_UNEXPECTED_BYTES - match->shared->unexpected_bytes;
    struct unexpected_message *unexpected =
        room >= UNEXPECTED_OVERHEAD_BYTES && header->length <= room - UNEXPECTED_OVERHEAD_BYTES
            ? malloc(sizeof *unexpected + header->length)
            : NULL;
    if (unexpected == NULL) {
        refuse_unexpected(match, header, error);
        return NULL;
    }
    *unexpected = (struct unexpected_message){.header = *header};
    match->shared->unexpected_bytes += UNEXPECTED_OVERHEAD_BYTES + header->length;
    return unexpected;
}

static void unexpected_free(struct p2p_match *match, struct unexpected_message *unexpected)
{
    if (unexpected == NULL)
        return;
    match->shared->unexpected_bytes -= UNEXPECTED_OVERHEAD_BYTES + unexpected->header.length;
    free(unexpected);
}

/* Stores a message that has arrived whole. It takes the message even when it fails. */
static enum step store_unexpected(struct p2p_match *match, struct unexpected_message *unexpected,
                                  muster_error *error)
{
    if (unexpected_messages_add(&match->unexpected, unexpected))
        return STEP_PROGRESS;
    refuse_unexpected(match, &unexpected->header, error);
    unexpected_free(match, unexpected);
    return STEP_MISMATCH;
}

static void note_progress(const struct p2p_match *match, const struct p2p_message *message)
{
    match->shared->oldest_moved_number = MIN(match->shared->oldest_moved_number, message->number);
}

static void complete(const struct p2p_match *match, struct p2p_message *message)
{
    if (message->source != NULL)
        *message->source = match->peer_rank;
    note_progress(match, message);
    list_remove(&message->entry);
    match->shared->on_end(message, NULL);
}

static enum step deliver(const struct p2p_match *match, const struct header *header,
                         const uint8_t *data, struct p2p_message *receive, muster_error *error)
{
    if (check_match(match, header, receive, error) != STEP_PROGRESS)
        return STEP_MISMATCH;
    if (header->length > 0)
        memcpy(receive->data, data, header->length);
    complete(match, receive);
    return STEP_PROGRESS;
}

enum step p2p_match_deliver(struct p2p_match *match, int32_t tag, muster_error *error)
{
    struct p2p_message *receive = find_receive(match, tag);
    struct unexpected_message *unexpected =
        receive != NULL ? unexpected_messages_take(&match->unexpected, tag) : NULL;
    if (unexpected == NULL)
        return STEP_PROGRESS;
    const enum step step = deliver(match, &unexpected->header, unexpected->data, receive, error);
    unexpected_free(match, unexpected);
    return step;
}

static enum step send_to_self(struct p2p_match *match, struct p2p_message *send,
                              muster_error *error)
{
    struct p2p_message *receive = find_receive(match, send->header.root);
    struct unexpected_message *unexpected =
        receive == NULL ? unexpected_new(match, &send->header, error) : NULL;
    if (receive != NULL ? deliver(match, &send->header, send->data, receive, error) != STEP_PROGRESS
                        : unexpected == NULL)
        return STEP_MISMATCH;
    if (unexpected != NULL && send->header.length > 0)
        memcpy(unexpected->data, send->data, send->header.length);
    if (unexpected != NULL && store_unexpected(match, unexpected, error) != STEP_PROGRESS)
        return STEP_MISMATCH;
    complete(match, send);
    return STEP_PROGRESS;
}

enum step p2p_match_add(struct p2p_match *match, struct p2p_message *message, muster_error *error)
{
    list_append(message->is_send ? &match->sends : &match->receives, &message->entry, message);
    if (!message->is_send)
        return p2p_match_deliver(match, message->header.root, error);
    return match->peer_rank == match->own_rank ? send_to_self(match, message, error)
                                               : STEP_PROGRESS;
}

static enum step step_of(ssize_t moved)
{
    return moved > 0 ? STEP_PROGRESS : moved == 0 ? STEP_BLOCKED : STEP_HANG_UP;
}

enum step p2p_match_send(struct p2p_match *match, struct link *link)
{
    struct p2p_message *message = list_first(&match->sends);
    const size_t of_header = MIN(match->sent, HEADER_BYTES);
    const size_t left = message->header.length - (match->sent - of_header);
    if (match->sent == 0)
        link_begin_message(link, POLLOUT, message->header.length);
    if (of_header < HEADER_BYTES || left > 0) {
        const ssize_t taken = link->ops->send(
            link, (const uint8_t *)&message->header + of_header, HEADER_BYTES - of_header,
            left > 0 ? message->data + (match->sent - of_header) : NULL, left);
        match->sent += (size_t)MAX(taken, 0);
        if (taken > 0)
            note_progress(match, message);
        return step_of(taken);
    }
    const int flushed = link->ops->flush(link);
    if (flushed > 0) {
        match->sent = 0;
        complete(match, message);
    }
    return step_of(flushed);
}

/* Chooses where a message's data goes, once its header is whole. It cannot overtake a stored
 * message with its tag, because that one would have taken the receive already. */
static enum step route(struct p2p_match *match, muster_error *error)
{
    struct p2p_message *receive = find_receive(match, match->header.root);
    match->received = 0;
    if (receive == NULL) {
        match->arriving = unexpected_new(match, &match->header, error);
        match->shared->missing_bytes += match->arriving != NULL ? match->header.length : 0;
        return match->arriving != NULL ? STEP_PROGRESS : STEP_BLOCKED;
    }
    list_remove(&receive->entry);
    match->matched_receive = receive;
    return check_match(match, &match->header, receive, error);
}

static enum step conclude(struct p2p_match *match, muster_error *error)
{
    struct p2p_message *matched_receive = match->matched_receive;
    struct unexpected_message *unexpected = match->arriving;
    match->header_done = 0;
    match->matched_receive = NULL;
    match->arriving = NULL;
    if (matched_receive != NULL) {
        complete(match, matched_receive);
        return STEP_PROGRESS;
    }
    const enum step step = store_unexpected(match, unexpected, error);
    return step == STEP_PROGRESS ? p2p_match_deliver(match, match->header.root, error) : step;
}

enum step p2p_match_receive(struct p2p_match *match, struct link *link, muster_error *error)
{
    if (match->header_done < HEADER_BYTES) {
        const ssize_t got = link->ops->receive(link, (uint8_t *)&match->header + match->header_done,
                                               HEADER_BYTES - match->header_done);
        match->header_done += (size_t)MAX(got, 0);
        if (match->header_done < HEADER_BYTES)
            return step_of(got);
        link_begin_message(link, POLLIN, match->header.length);
        return route(match, error);
    }
    if (p2p_match_is_stalled(match))
        return route(match, error);
    if (match->received == match->header.length)
        return conclude(match, error);
    uint8_t *data =
        match->matched_receive != NULL ? match->matched_receive->data : match->arriving->data;
    const ssize_t got =
        link->ops->receive(link, data + match->received, match->header.length - match->received);
    match->received += (size_t)MAX(got, 0);
    if (got > 0 && match->matched_receive != NULL)
        note_progress(match, match->matched_receive);
    else if (got > 0)
        match->shared->missing_bytes -= (size_t)got;
    return step_of(got);
}

void p2p_match_clear(struct p2p_match *match, const muster_error *error)
{
    struct p2p_message *message;
    while ((message = list_pop(&match->sends)) != NULL ||
           (message = list_pop(&match->receives)) != NULL)
        match->shared->on_end(message, error);
    if (match->matched_receive != NULL)
        match->shared->on_end(match->matched_receive, error);
    if (match->arriving != NULL)
        match->shared->missing_bytes -= match->header.length - match->received;
    unexpected_free(match, match->arriving);
    for (struct unexpected_message *unexpected;
         (unexpected = unexpected_messages_take_any(&match->unexpected)) != NULL;)
        unexpected_free(match, unexpected);
    match->matched_receive = NULL;
    match->arriving = NULL;
}
