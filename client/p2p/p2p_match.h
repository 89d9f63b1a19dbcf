/* The tagged messages to and from one peer: matching, setting aside, and moving bytes. Nothing here
 * blocks, and only the post's thread calls it. */
#pragma once

#include "client/executor/executor.h"
#include "client/p2p/p2p_message.h"
#include "client/p2p/unexpected_messages.h"

/* What the boxes of one communicator have in common. */
struct p2p_match_shared {
    /* Called when a send or receive has ended, with a NULL error for success. The message is not
     * touched afterwards. */
    void (*on_end)(struct p2p_message *message, const muster_error *error);
    struct list any_source_receives; /* From any rank. */
    size_t unexpected_bytes;         /* Taken by the messages that are set aside, */
    size_t missing_bytes;            /* and how many of those have yet to arrive. */
    /* The lowest turn among the messages that have moved since this was set to UINT64_MAX. */
    uint64_t oldest_moved_number;
};

struct p2p_match {
    struct list_entry in_engine;
    int32_t own_rank;
    int32_t peer_rank;
    struct p2p_match_shared *shared;
    bool has_ended; /* Its link has, between two messages. */

    struct list sends;
    size_t sent; /* Of the first, with its header. */

    struct list receives;
    struct unexpected_messages unexpected;
    struct header header; /* Of the message that is arriving. */
    size_t header_done;
    size_t received;
    struct p2p_message
        *matched_receive; /* It goes to one of these two, once its header is whole. */
    struct unexpected_message *arriving;
};

/* These give STEP_PROGRESS or STEP_BLOCKED; STEP_HANG_UP, with the reason in the link; or
 * STEP_MISMATCH, with it in `error`. */
enum step p2p_match_add(struct p2p_match *match, struct p2p_message *message, muster_error *error);
enum step p2p_match_deliver(struct p2p_match *match, int32_t tag, muster_error *error);
enum step p2p_match_send(struct p2p_match *match, struct link *link);
enum step p2p_match_receive(struct p2p_match *match, struct link *link, muster_error *error);

/* A message that there is no room to set aside holds up the link until its receive is started.
 * p2p_match_receive then gives STEP_BLOCKED, and says why in `error`. */
static inline bool p2p_match_is_stalled(const struct p2p_match *match)
{
    return match->header_done == sizeof match->header && match->matched_receive == NULL &&
           match->arriving == NULL;
}

static inline bool p2p_match_is_receiving(const struct p2p_match *match)
{
    return match->receives.count > 0 || match->matched_receive != NULL;
}

/* Ends its requests with the error, and drops what was set aside. */
void p2p_match_clear(struct p2p_match *match, const muster_error *error);
