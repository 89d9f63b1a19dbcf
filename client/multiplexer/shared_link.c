#include "client/multiplexer/shared_link.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FRAME_BYTES = sizeof(struct frame)
};

struct multiplexed_stream *multiplexed_stream_new(struct stream_worker *worker, int32_t peer_rank,
                                                  uint64_t number)
{
    struct multiplexed_stream *stream = calloc(1, sizeof *stream);
    if (stream != NULL) {
        stream->worker = worker;
        stream->peer_rank = peer_rank;
        stream->number = number;
    }
    return stream;
}

static void free_stream(struct multiplexed_stream *stream)
{
    list_remove(&stream->in_link);
    free(stream);
}

static void fail_stream(struct multiplexed_stream *stream, const muster_error *error)
{
    if (stream->has_failed)
        return;
    stream->failure = *error;
    stream->has_failed = true;
}

/* Frames arrive in order, so a receiver has had all that will come. A sender may still be in the
 * middle of a frame, and fails only when that is over, because until then it needs the request's
 * buffer. */
static void fail_if_peer_has_closed(const struct shared_link *self,
                                    struct multiplexed_stream *stream)
{
    if (stream == NULL || !stream->has_peer_closed || self->out.stream == stream)
        return;
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, self->peer->rank,
                "rank %d (node %s) has closed its end", self->peer->rank, self->peer->node_id);
    fail_stream(stream, &error);
}

static bool is_sender(const struct shared_link *self)
{
    return self->peer->lane == LANE_OUTGOING;
}

static struct stream_request *oldest_request(struct multiplexed_stream *stream)
{
    return &stream->requests[stream->ended % LIMIT_STREAM_REQUESTS];
}

/* Counts a frame's data as moved, and ends the request if that was the last of its message. */
static void finish_data(const struct frame_progress *progress)
{
    struct multiplexed_stream *stream = progress->stream;
    if (stream == NULL)
        return;
    stream->offset += progress->frame.length;
    if (stream->offset < progress->frame.value)
        return;
    oldest_request(stream)->size = stream->offset;
    stream->offset = 0;
    stream->ended++;
}

/* A frame cannot be cut short, since the link's other streams come after it. So the rest of it goes
 * to or from the spare buffer. */
static void release_buffers(struct multiplexed_stream *stream)
{
    struct shared_link *self = stream->carrier;
    struct frame_progress *progress = is_sender(self) ? &self->out : &self->in;
    if (progress->stream != stream)
        return;
    if (is_sender(self) && progress->frame.length > 0)
        memcpy(self->spare, progress->data, progress->frame.length);
    progress->data = self->spare;
    progress->stream = NULL;
}

/* Makes the stream's next frame the one to write. Returns false if it has none. */
static bool take_frame(struct shared_link *self, struct multiplexed_stream *stream)
{
    struct frame_progress *out = &self->out;
    const uint64_t started = stream->started;
    const bool is_live = !stream->has_failed;
    *out = (struct frame_progress){.frame.stream = stream->number};
    if (!stream->is_announced) {
        out->frame.type = FRAME_OPEN;
        stream->is_announced = true;
    } else if (stream->is_closed) {
        out->frame.type = FRAME_CLOSE;
    } else if (is_live && !is_sender(self) && stream->credit < started) {
        out->frame.type = FRAME_CREDIT;
        out->frame.value = stream->credit = started;
    } else if (is_live && is_sender(self) && stream->ended < MIN(started, stream->credit)) {
        const struct stream_request *request = oldest_request(stream);
        out->frame.type = FRAME_DATA;
        out->frame.value = request->size;
        out->frame.length = (uint32_t)MIN(request->size - stream->offset, FRAME_DATA_BYTES);
        out->data = request->size > 0 ? request->data + stream->offset : NULL;
        out->stream = stream;
    }
    return out->frame.type != 0;
}

/* The stream that is chosen goes to the back, so that all get their turn. */
static bool choose_frame(struct shared_link *self)
{
    LIST_EACH (struct multiplexed_stream, stream, &self->streams, in_link) {
        if (!take_frame(self, stream))
            continue;
        if (self->out.frame.type == FRAME_CLOSE)
            free_stream(stream);
        else
            list_append(&self->streams, &stream->in_link, stream);
        return true;
    }
    return false;
}

/* Returns 1 once the frame has left, 0 to wait, or -1 on failure. */
static int write_frame(struct link *link, struct frame_progress *out, bool *has_moved)
{
    const size_t of_head = MIN(out->done, FRAME_BYTES);
    const size_t of_data = out->done - of_head;
    const size_t left = out->frame.length - of_data;
    if (out->done == 0)
        link_begin_message(link, POLLOUT, out->frame.length);
    if (of_head < FRAME_BYTES || left > 0) {
        const ssize_t taken =
            link->ops->send(link, (const uint8_t *)&out->frame + of_head, FRAME_BYTES - of_head,
                            left > 0 ? out->data + of_data : NULL, left);
        *has_moved = taken > 0;
        out->done += (size_t)MAX(taken, 0);
        if (out->done < FRAME_BYTES + out->frame.length)
            return taken < 0 ? -1 : 0;
    }
    return link->ops->flush(link);
}

bool shared_link_write(struct shared_link *self)
{
    struct frame_progress *out = &self->out;
    if (out->frame.type == 0 && !choose_frame(self))
        return false;
    bool has_moved = false;
    const int result = self->has_write_failed ? -1 : write_frame(self->link, out, &has_moved);
    if (result == 0)
        return has_moved;
    if (result > 0)
        finish_data(out);
    /* A receiver goes on reading, because the sender may have finished with data still on its way.
     */
    self->has_write_failed = result < 0;
    self->has_ended |= result < 0 && is_sender(self);
    struct multiplexed_stream *stream = out->stream;
    *out = (struct frame_progress){0};
    fail_if_peer_has_closed(self, stream);
    return true;
}

static struct multiplexed_stream *find_stream(const struct shared_link *self, uint64_t number)
{
    LIST_EACH (struct multiplexed_stream, stream, &self->streams, in_link) {
        if (stream->number == number)
            return stream;
    }
    return NULL;
}

static enum step refuse_frame(const struct shared_link *self, muster_error *error)
{
    error_blame(error, MUSTER_DATA_LOSS, MUSTER_REASON_MISMATCH, self->peer->rank,
                "rank %d (node %s) sent an unexpected frame of type %u for stream %" PRIu64,
                self->peer->rank, self->peer->node_id, self->in.frame.type, self->in.frame.stream);
    return STEP_MISMATCH;
}

static enum step open_stream(struct shared_link *self, struct multiplexed_stream **opened,
                             muster_error *error)
{
    if (self->streams.count == LIMIT_LINK_STREAMS) {
        error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, self->peer->rank,
                    "rank %d (node %s) opened more than %d streams to rank %d", self->peer->rank,
                    self->peer->node_id, LIMIT_LINK_STREAMS, mesh_rank(self->peer->mesh));
        return STEP_MISMATCH;
    }
    struct multiplexed_stream *stream = *opened =
        multiplexed_stream_new(NULL, self->peer->rank, self->in.frame.stream);
    if (stream == NULL) {
        error_blame(error, MUSTER_ABORTED, MUSTER_REASON_PEER_ABORTED, mesh_rank(self->peer->mesh),
                    "it ran out of memory");
        return STEP_MISMATCH;
    }
    stream->carrier = self;
    stream->is_announced = true;
    list_append(&self->streams, &stream->in_link, stream);
    return STEP_PROGRESS;
}

/* Chooses where a frame's data goes. `stream` is NULL if it has been closed here. */
static enum step route_data(struct shared_link *self, struct multiplexed_stream *stream,
                            muster_error *error)
{
    const struct frame *frame = &self->in.frame;
    self->in.data = self->spare;
    if (stream == NULL || stream->is_closed || stream->has_failed)
        return STEP_PROGRESS;
    if (stream->ended == stream->credit || stream->offset + frame->length > frame->value)
        return refuse_frame(self, error);
    const struct stream_request *request = oldest_request(stream);
    if (frame->value > request->size) {
        error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, self->peer->rank,
                    "ranks disagree on the size of a message: rank %d sent %" PRIu64
                    " bytes, and rank %d had room for %zu",
                    self->peer->rank, frame->value, mesh_rank(self->peer->mesh), request->size);
        return STEP_MISMATCH;
    }
    if (frame->length > 0)
        self->in.data = request->data + stream->offset;
    self->in.stream = stream;
    return STEP_PROGRESS;
}

/* Acts on a frame, before any of its data is read. */
static enum step take_head(struct shared_link *self, struct multiplexed_stream **opened,
                           muster_error *error)
{
    const struct frame *frame = &self->in.frame;
    struct multiplexed_stream *stream = find_stream(self, frame->stream);
    if (frame->length > (frame->type == FRAME_DATA ? FRAME_DATA_BYTES : 0))
        return refuse_frame(self, error);
    if (frame->type == FRAME_DATA && !is_sender(self))
        return route_data(self, stream, error);
    if (frame->type == FRAME_OPEN && !is_sender(self) && stream == NULL)
        return open_stream(self, opened, error);
    if (frame->type != FRAME_CLOSE && (frame->type != FRAME_CREDIT || !is_sender(self)))
        return refuse_frame(self, error);
    if (stream != NULL && frame->type == FRAME_CREDIT)
        stream->credit = frame->value;
    else if (stream != NULL)
        stream->has_peer_closed = true;
    fail_if_peer_has_closed(self, stream);
    return STEP_PROGRESS;
}

enum step shared_link_read(struct shared_link *self, struct multiplexed_stream **opened,
                           muster_error *error)
{
    struct frame_progress *in = &self->in;
    struct link *link = self->link;
    const bool is_in_head = in->done < FRAME_BYTES;
    const ssize_t got = is_in_head ? link->ops->receive(link, (uint8_t *)&in->frame + in->done,
                                                        FRAME_BYTES - in->done)
                                   : link->ops->receive(link, in->data + (in->done - FRAME_BYTES),
                                                        FRAME_BYTES + in->frame.length - in->done);
    self->has_ended |= got < 0;
    if (got <= 0)
        return got < 0 ? STEP_PROGRESS : STEP_BLOCKED;
    in->done += (size_t)got;
    if (is_in_head && in->done == FRAME_BYTES) {
        if (take_head(self, opened, error) != STEP_PROGRESS)
            return STEP_MISMATCH;
        link_begin_message(link, POLLIN, in->frame.length);
    }
    if (in->done == FRAME_BYTES + in->frame.length) {
        finish_data(in);
        *in = (struct frame_progress){0};
    }
    return STEP_PROGRESS;
}

void shared_link_close_stream(struct multiplexed_stream *stream)
{
    release_buffers(stream);
    stream->is_closed = true;
    if (stream->carrier->has_ended)
        free_stream(stream);
}

bool shared_link_is_awaited(const struct shared_link *self)
{
    LIST_EACH (struct multiplexed_stream, stream, &self->streams, in_link) {
        if (!stream->is_closed && !stream->has_failed &&
            (!stream->is_announced || stream->ended < stream->started))
            return true;
    }
    return false;
}

void shared_link_fail(struct shared_link *self, const muster_error *error)
{
    self->has_ended = true;
    self->in.stream = self->out.stream = NULL;
    LIST_EACH (struct multiplexed_stream, stream, &self->streams, in_link) {
        if (stream->is_closed)
            free_stream(stream);
        else
            fail_stream(stream, error);
    }
}

void shared_link_free(struct shared_link *self)
{
    while (self->streams.count > 0)
        free_stream(list_first(&self->streams));
    free(self);
}
