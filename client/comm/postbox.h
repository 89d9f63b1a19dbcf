/* The tagged messages to and from one peer: matching, setting aside, and moving bytes. Nothing here
 * blocks, and only the post's thread calls it. */
#pragma once

#include "client/comm/early_messages.h"
#include "client/comm/request.h"

/* What the boxes of one communicator have in common. */
struct postbox_shared {
    struct list open_receives; /* From any rank. */
    size_t early_bytes;        /* Taken by the messages that are set aside, */
    size_t missing_bytes;      /* and how many of those have yet to arrive. */
    /* The lowest turn among the messages that have moved since this was set to UINT64_MAX. */
    uint64_t oldest_moved_turn;
};

struct postbox {
    struct list_entry in_post;
    int32_t own_rank;
    int32_t peer_rank;
    struct postbox_shared *shared;
    bool has_ended; /* Its link has, between two messages. */

    struct list sends;
    size_t sent; /* Of the first, with its header. */

    struct list receives;
    struct early_messages early;
    struct header header; /* Of the message that is arriving. */
    size_t header_done;
    size_t received;
    muster_request *taker; /* It goes to one of these two, once its header is whole. */
    struct early *arriving;
};

/* These give STEP_PROGRESS or STEP_BLOCKED; STEP_HANG_UP, with the reason in the link; or
 * STEP_MISMATCH, with it in `error`. */
enum step postbox_add(struct postbox *box, muster_request *request, muster_error *error);
enum step postbox_match(struct postbox *box, int32_t tag, muster_error *error);
enum step postbox_send(struct postbox *box, struct link *link);
enum step postbox_receive(struct postbox *box, struct link *link, muster_error *error);

/* A message that there is no room to set aside holds up the link until its receive is started.
 * postbox_receive then gives STEP_BLOCKED, and says why in `error`. */
static inline bool postbox_is_jammed(const struct postbox *box)
{
    return box->header_done == sizeof box->header && box->taker == NULL && box->arriving == NULL;
}

static inline bool postbox_is_receiving(const struct postbox *box)
{
    return box->receives.count > 0 || box->taker != NULL;
}

/* Ends its requests with the error, and drops what was set aside. */
void postbox_clear(struct postbox *box, const muster_error *error);
