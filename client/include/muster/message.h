/* Tagged messages between two ranks.
 *
 * A receive takes the oldest message from its rank with its tag, which must have its count and
 * type; if not, the communicator fails with MUSTER_REASON_MISMATCH. Messages have links of their
 * own, so they need no order with collectives. A rank may send to itself. Tags are not negative.
 *
 * A send ends once its link has taken the data, which for more than a few messages or a few hundred
 * KiB needs the receiver. To reach a later tag, a receiver sets earlier messages aside, up to 64
 * MiB in all; waiting for one that lies behind more than that fails the communicator. The op
 * timeout runs only during a wait. It starts again whenever a message that was started before the
 * wait makes progress, or the amount that is set aside reaches a new high. Errors are those of
 * <muster/collectives.h>. */
#ifndef MUSTER_MESSAGE_H
#define MUSTER_MESSAGE_H

#include <muster/request.h>

/* Sends a message to rank `to`, and blocks until the link has taken it. */
MUSTER_API muster_status muster_send(muster_comm *comm, const void *in, size_t count,
                                     muster_dtype dtype, int32_t to, int32_t tag,
                                     muster_error *error);

/* Blocks until a message from rank `from` with that tag has arrived in `out`. */
MUSTER_API muster_status muster_receive(muster_comm *comm, void *out, size_t count,
                                        muster_dtype dtype, int32_t from, int32_t tag,
                                        muster_error *error);

/* Starts a send as a request. All sends and receives advance together, whatever the order of
 * starting or waiting. */
MUSTER_API muster_status muster_start_send(muster_comm *comm, const void *in, size_t count,
                                           muster_dtype dtype, int32_t to, int32_t tag,
                                           muster_request **request, muster_error *error);

/* Starts a receive as a request. */
MUSTER_API muster_status muster_start_receive(muster_comm *comm, void *out, size_t count,
                                              muster_dtype dtype, int32_t from, int32_t tag,
                                              muster_request **request, muster_error *error);

/* Starts a receive that takes a message with that tag from whichever rank has one, and sets *from
 * before it ends. Where several receives fit a message, the first to have been started gets it. If
 * every other member has finished, waiting for it fails the communicator. */
MUSTER_API muster_status muster_start_receive_any(muster_comm *comm, void *out, size_t count,
                                                  muster_dtype dtype, int32_t tag, int32_t *from,
                                                  muster_request **request, muster_error *error);

/* What muster_start_receive_up_to has taken. */
typedef struct muster_received {
    /* The rank that sent the message. */
    int32_t from;
    /* How many elements the message had. */
    size_t count;
} muster_received;

/* Starts a receive that takes a message of at most `count` elements, and leaves the rest of `out`
 * as it was. `from` is -1 for any rank. It fills *received before it ends. */
MUSTER_API muster_status muster_start_receive_up_to(muster_comm *comm, void *out, size_t count,
                                                    muster_dtype dtype, int32_t from, int32_t tag,
                                                    muster_received *received,
                                                    muster_request **request, muster_error *error);

/* Sends and receives at once, so that a permutation of any size cannot block. A rank of -1 leaves
 * that half out. The buffers may not overlap. */
MUSTER_API muster_status muster_send_receive(muster_comm *comm, const void *in, int32_t to,
                                             void *out, int32_t from, size_t count,
                                             muster_dtype dtype, int32_t tag, muster_error *error);

#endif
