/* Writes and reads the frames of one link's streams. Nothing here blocks, and only the thread of
 * the link's worker may call it. */
#pragma once

#include "client/executor/executor.h"
#include "client/multiplexer/stream_state.h"

/* Makes a stream without a link. Returns NULL if memory ran out. */
struct multiplexed_stream *multiplexed_stream_new(struct stream_worker *worker, int32_t peer_rank,
                                                  uint64_t number);

/* Writes some of the next frame. Returns whether anything moved. */
bool shared_link_write(struct shared_link *self);

/* Reads some of the next frame. Returns STEP_PROGRESS or STEP_BLOCKED; or STEP_MISMATCH, with the
 * reason in `error`. If the frame has opened a stream, that is added to the link and given in
 * *opened, and the caller must set its worker. */
enum step shared_link_read(struct shared_link *self, struct multiplexed_stream **opened,
                           muster_error *error);

/* Stops using the stream's buffers at once. The stream is freed when its peer has been told. */
void shared_link_close_stream(struct multiplexed_stream *stream);

/* Whether a stream needs the peer in order to go on. */
bool shared_link_is_awaited(const struct shared_link *self);

/* Fails every stream that has not failed yet, and ends the use of the link. */
void shared_link_fail(struct shared_link *self, const muster_error *error);

/* Frees the link's streams and this struct, but not the link itself. */
void shared_link_free(struct shared_link *self);
