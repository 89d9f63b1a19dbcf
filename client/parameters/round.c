#include "client/parameters/round.h"

#include <muster/comm.h>
#include <muster/message.h>
#include <muster/request.h>

#include "client/pairing/pairing.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/frame_list.h"
#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "common/rpc/message.h"

void channel_ask(struct server_channel *channel, Muster__V1__ParameterRequest__Kind kind)
{
    muster__v1__parameter_request__init(&channel->request);
    channel->request.kind = kind;
    channel->is_asked = true;
    buffer_consume(&channel->items, buffer_size(&channel->items));
    frame_list_clear(&channel->outgoing);
    frame_list_clear(&channel->incoming);
}

static bool encode(muster_parameters *parameters, struct server_channel *channel)
{
    Muster__V1__ParameterRequest *request = &channel->request;
    Muster__V1__ParameterItem *items = (void *)channel->items.memory;
    struct arena arena = MESSAGE_ARENA_INIT;
    request->layout = parameters->layout;
    request->n_items = buffer_size(&channel->items) / sizeof *items;
    request->items = arena_allocate(&arena, request->n_items + 1, sizeof *request->items);
    for (size_t i = 0; request->items != NULL && i < request->n_items; i++)
        request->items[i] = &items[i];
    request->frames = (uint32_t *)channel->outgoing.sizes.memory;
    request->n_frames = frame_list_count(&channel->outgoing);
    request->reply_frames = (uint32_t *)channel->incoming.sizes.memory;
    request->n_reply_frames = frame_list_count(&channel->incoming);

    buffer_consume(&channel->encoded, buffer_size(&channel->encoded));
    const bool is_whole = request->items != NULL && !channel->outgoing.has_failed &&
                          !channel->incoming.has_failed &&
                          message_head_encode(&request->base, &channel->encoded);
    arena_fini(&arena);
    return is_whole;
}

static bool is_in_round(const struct server_channel *channel)
{
    return channel->is_asked && channel->error.status == MUSTER_OK;
}

/* Records the failure, and aborts the link. The program's `interrupted` callback may report an
 * interruption only once, so an interruption aborts the round's other links too. */
static void note_failure(muster_parameters *parameters, struct server_channel *channel,
                         const muster_error *error)
{
    if (channel->error.status == MUSTER_OK || error->status == MUSTER_CANCELLED)
        channel->error = *error;
    EACH_CHANNEL (other, parameters) {
        if (!other->is_asked || (other != channel && error->status != MUSTER_CANCELLED))
            continue;
        muster_comm_abort(other->pair, error->message);
        if (other->error.status == MUSTER_OK)
            other->error = *error;
    }
}

static void await_frame(muster_parameters *parameters, struct server_channel *channel,
                        muster_request **slot)
{
    muster_error error;
    if (*slot != NULL && muster_request_wait(*slot, &error) != MUSTER_OK)
        note_failure(parameters, channel, &error);
    *slot = NULL;
}

static void await_all_frames(muster_parameters *parameters)
{
    EACH_CHANNEL (channel, parameters) {
        for (size_t i = 0; i < FRAMES_IN_FLIGHT; i++)
            await_frame(parameters, channel, &channel->in_flight[i]);
    }
}

static void start(muster_parameters *parameters, struct server_channel *channel, bool is_send,
                  void *data, size_t bytes)
{
    muster_request **slot = &channel->in_flight[channel->started++ % FRAMES_IN_FLIGHT];
    await_frame(parameters, channel, slot);
    if (!is_in_round(channel) || bytes == 0)
        return;
    muster_error error;
    const muster_status status =
        is_send
            ? muster_start_send(channel->pair, data, bytes, MUSTER_U8, PAIR_SERVER, 0, slot, &error)
            : muster_start_receive(channel->pair, data, bytes, MUSTER_U8, PAIR_SERVER, 0, slot,
                                   &error);
    if (status != MUSTER_OK)
        note_failure(parameters, channel, &error);
}

/* Starts one frame for each server in turn, so that all links are busy. */
static void start_frames(muster_parameters *parameters, bool is_send)
{
    EACH_CHANNEL (channel, parameters) {
        channel->staged_bytes = 0;
    }
    for (size_t index = 0, moved = 1; moved > 0; index++) {
        moved = 0;
        EACH_CHANNEL (channel, parameters) {
            const struct frame_list *list = is_send ? &channel->outgoing : &channel->incoming;
            if (!is_in_round(channel) || index >= frame_list_count(list) ||
                (!is_send && channel->reply->status != MUSTER_OK))
                continue;
            size_t bytes;
            void *data = frame_list_get(list, index, &channel->staged_bytes, &bytes);
            start(parameters, channel, is_send, data, bytes);
            moved++;
        }
    }
}

static void exchange(muster_parameters *parameters)
{
    EACH_CHANNEL (channel, parameters) {
        if (!channel->is_asked)
            continue;
        uint8_t *text = channel->encoded.memory;
        start(parameters, channel, true, text, sizeof(struct message_head));
        start(parameters, channel, true, text + sizeof(struct message_head),
              buffer_size(&channel->encoded) - sizeof(struct message_head));
    }
    start_frames(parameters, true);
    EACH_CHANNEL (channel, parameters) {
        start(parameters, channel, false, &channel->head, sizeof channel->head);
    }
    await_all_frames(parameters);
    EACH_CHANNEL (channel, parameters) {
        muster_error error;
        if (is_in_round(channel) &&
            pair_receive_message(channel->pair, &channel->head,
                                 &muster__v1__parameter_reply__descriptor, &parameters->replies,
                                 &channel->reply, &error) != MUSTER_OK)
            note_failure(parameters, channel, &error);
    }
    start_frames(parameters, false);
    await_all_frames(parameters);
}

static void conclude(muster_parameters *parameters, struct server_channel *channel)
{
    muster_error *error = &channel->error;
    if (error->status != MUSTER_OK) {
        muster_comm_free(channel->pair);
        channel->pair = NULL;
        parameters->is_linked = false;
        if (error->status != MUSTER_CANCELLED && error->status != MUSTER_UNIMPLEMENTED)
            error->status = MUSTER_UNAVAILABLE;
    } else if (channel->reply->status != MUSTER_OK) {
        error_set(error, channel->reply->status, "%s", channel->reply->message);
    } else {
        data_loss_note(parameters, channel);
    }
    error->rank = (int32_t)(channel - parameters->channels);
    if (error->status != MUSTER_OK)
        error_prepend(error, "server %d", error->rank);
}

/* Orders failures for reporting. A permanent failure outweighs one that is worth retrying, and an
 * interruption outweighs both. */
static int weight_of(muster_status status)
{
    return (status != MUSTER_OK) + (status != MUSTER_OK && status != MUSTER_UNAVAILABLE) +
           (status == MUSTER_CANCELLED);
}

muster_status round_run(muster_parameters *parameters, muster_error *error)
{
    bool is_whole = true;
    arena_fini(&parameters->replies);
    parameters->replies = MESSAGE_ARENA_INIT;
    EACH_CHANNEL (channel, parameters) {
        channel->reply = NULL;
        channel->error.status = MUSTER_OK;
        is_whole &= !channel->is_asked || encode(parameters, channel);
    }
    if (is_whole)
        exchange(parameters);

    muster_status status = is_whole ? MUSTER_OK : error_no_memory(error);
    EACH_CHANNEL (channel, parameters) {
        if (is_whole && channel->is_asked)
            conclude(parameters, channel);
        if (weight_of(channel->error.status) > weight_of(status))
            status = error_copy(error, &channel->error);
        channel->is_asked = false;
    }
    return status;
}
