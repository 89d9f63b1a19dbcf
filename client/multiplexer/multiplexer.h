/* Numbered one-way streams of messages between the members of a communicator.
 *
 * All streams from one member to another share one link, so they cost no handshakes of their own. A
 * message leaves only once its receive has been started, so no stream holds up another, and nothing
 * is buffered. Two threads move the data, one for each direction. frame.h has the protocol.
 *
 * No call here waits for a peer. Any thread may make them, but one at a time for each stream. No
 * timeout applies, because the caller knows better how late a message may be. A member that is lost
 * or a link that goes silent still fails every stream. */
#pragma once

#include <muster/comm.h>
#include <stdbool.h>

struct multiplexer;
struct multiplexed_stream;
struct stream_request;

/* Takes the communicator, even on failure. It must not have carried tagged messages, and nothing
 * else may use it from now on. */
muster_status multiplexer_new(muster_comm *comm, struct multiplexer **out, muster_error *error);

/* Frees the multiplexer and its communicator. Every stream that it gave out must have been closed.
 * Accepts NULL. */
void multiplexer_free(struct multiplexer *multiplexer);

/* Opens the sending end of a stream to a member, which may be this one. The receiver chooses the
 * number, and must never give out the same one twice. */
muster_status multiplexer_open(struct multiplexer *multiplexer, int32_t rank, uint64_t number,
                               struct multiplexed_stream **out, muster_error *error);

/* Gives the receiving end of the stream with that number, or NULL if no member has opened it yet.
 * It fails if there is no such stream and the communicator has failed. */
muster_status multiplexer_accept(struct multiplexer *multiplexer, uint64_t number,
                                 struct multiplexed_stream **out, muster_error *error);

/* Starts the stream's next send, or its next receive of up to `size` bytes. The memory is borrowed
 * until the request has ended or the stream is closed. Returns NULL if the request that was started
 * LIMIT_STREAM_REQUESTS earlier has not been found to have ended. */
struct stream_request *multiplexer_start(struct multiplexed_stream *stream, void *data,
                                         size_t size);

/* Says whether the request has ended. If so, it gives the size of the message, and the request must
 * not be used again. */
muster_status multiplexer_test(struct stream_request *request, bool *has_ended, size_t *size,
                               muster_error *error);

/* Closes the stream, and drops the requests that have not ended. The peer's requests that needed
 * them fail. Other streams go on. */
void multiplexer_close(struct multiplexed_stream *stream);
