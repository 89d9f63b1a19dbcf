/* Matches the tagged messages to and from one peer, and moves their bytes.
 *
 * A message on a link is a header, which holds the tag, and then the data. When a header has
 * arrived, the oldest receive that fits its tag and source takes the data straight into its buffer.
 * If there is no such receive, the message is stored as unexpected, up to LIMIT_UNEXPECTED_BYTES
 * for the whole communicator.
 *
 * Nothing here blocks, and one thread makes all the calls. Functions that return a step give
 * STEP_PROGRESS or STEP_BLOCKED; or STEP_HANG_UP, with the reason in the link; or STEP_MISMATCH,
 * with the reason in `error`. */
#pragma once

#include "client/executor/executor.h"
#include "client/p2p/p2p_message.h"
#include "client/p2p/unexpected_messages.h"

/* What the matches of one communicator have in common. */
struct p2p_match_shared {
    /* Called when a send or receive has ended, with a NULL error for success. The message is not
     * touched afterwards. */
    void (*on_end)(struct p2p_message *message, const muster_error *error);
    struct list any_source_receives;
    /* The memory that unexpected messages take, with their overhead. */
    size_t unexpected_bytes;
    size_t missing_bytes; /* How many of those messages' bytes have yet to arrive. */
    /* The lowest number among the messages that have moved since the owner last set this to
     * UINT64_MAX. */
    uint64_t oldest_moved_number;
};

struct p2p_match {
    struct list_entry in_engine;
    int32_t own_rank;
    int32_t peer_rank;
    struct p2p_match_shared *shared;
    bool has_ended; /* The incoming link has ended cleanly, between two messages. */

    struct list sends;
    /* How many bytes of the first send the link has taken, including its header. */
    size_t sent;

    struct list receives;
    struct unexpected_messages unexpected;
    struct header header; /* The header of the message that is arriving. */
    size_t header_done;
    size_t received;
    /* Once the header is whole, the data goes to this receive, or else to `arriving`. */
    struct p2p_message *matched_receive;
    struct unexpected_message *arriving;
};

/* Queues a send or a receive, which must stay in place until it has ended. A receive takes a stored
 * message if there is one, and a send to this rank itself ends at once. */
enum step p2p_match_add(struct p2p_match *match, struct p2p_message *message, muster_error *error);

/* Gives the oldest stored message with this tag to the oldest receive for it, if there are both. */
enum step p2p_match_deliver(struct p2p_match *match, int32_t tag, muster_error *error);

/* Advances the first send. There must be one. */
enum step p2p_match_send(struct p2p_match *match, struct link *link);

/* Reads more of the next message from the link. */
enum step p2p_match_receive(struct p2p_match *match, struct link *link, muster_error *error);

/* Whether an unexpected message that there is no room for holds up the link until its receive is
 * started. p2p_match_receive then gives STEP_BLOCKED, and says why in `error`. */
static inline bool p2p_match_is_stalled(const struct p2p_match *match)
{
    return match->header_done == sizeof match->header && match->matched_receive == NULL &&
           match->arriving == NULL;
}

/* Whether some receive waits for this particular peer. */
static inline bool p2p_match_is_receiving(const struct p2p_match *match)
{
    return match->receives.count > 0 || match->matched_receive != NULL;
}

/* Ends the peer's sends and receives with the error, and drops its unexpected messages. */
void p2p_match_clear(struct p2p_match *match, const muster_error *error);
