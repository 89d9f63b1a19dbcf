/* The executor moves the data of one collective, in a series of steps that never block. It does
 * so for every algorithm, and short_call.h is its only shortcut.
 *
 * It asks the algorithm for its next rounds, and keeps their moves as a window of transfers. Each
 * step advances every transfer as far as the earlier ones allow. Earlier transfers on the same link
 * and in the same direction must be complete. A transfer may not touch bytes that an earlier one
 * has yet to write, nor write bytes that an earlier one has yet to read. These rules alone make
 * every algorithm a pipeline, make working in place safe, and fix the order of each reduction.
 *
 * A long call is cut into segments. They are planned in batches of up to the call's depth, one
 * round of all of a batch's segments before the next round of any. So that many segments are on
 * their way at once, and each is still reduced exactly as it would be alone.
 *
 * Every transfer on a link is one message: a header from header.h, and then the bytes. The bytes
 * that arrive for a reduction are combined in reduce_chunk.h. */
#pragma once

#include <poll.h>

#include "client/executor/executor_state.h"

/* The outcome of one step. */
enum step {
    STEP_DONE,
    STEP_PROGRESS,
    STEP_BLOCKED,
    /* The remaining values end the call. `fault_peer` says on whose link the fault was. */
    STEP_MISMATCH, /* The peer sent an unexpected header, which is in `fault_header`. */
    /* The peer sent a notice, which is in `notice`. Its header is in `fault_header`. */
    STEP_NOTICE,
    STEP_HANG_UP,       /* The link ended, for the reason in `fault_link`. */
    STEP_REDUCE_FAILED, /* The program's own reduction failed. */
    STEP_NO_MEMORY,
};

/* Starts the collective in executor->call, which the caller must have set. The moves before `from`
 * have been made already, which is allowed only in a call of one segment. */
void executor_start(struct executor *executor, struct call_position from);

/* Gives each transfer in the window one chance to move. */
enum step executor_step(struct executor *executor);

/* A peer that a blocked call waits for, and the poll events that it needs from the link. */
struct awaited {
    struct link *link; /* This is NULL if the link is not open yet. */
    uint32_t peer;
    short events;
    size_t poll_count; /* How many entries the link has filled in, while the thread sleeps. */
};

/* Lists what a blocked executor waits for, with one entry for each peer. Returns the number of
 * entries. */
size_t executor_list_awaited(const struct executor *executor,
                             struct awaited awaited[WINDOW_TRANSFERS]);

/* Whether a message to this peer is half sent, so that nothing else can follow it. */
bool executor_is_mid_message(const struct executor *executor, uint32_t peer);
