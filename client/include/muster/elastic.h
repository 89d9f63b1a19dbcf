/* Going on through losses and changes of size, under the policies `wait` and `shrink`.
 *
 *     for (;;) {
 *         muster_comm_world(node, NULL, &world, &error);    if this fails, the loop ends
 *         muster_comm_sync_state(world, &state, sizeof state, &error);
 *         do {
 *             work out a step, without changing the state;
 *             muster_comm_commit(world, 1, &commit, &error);
 *             apply the step;
 *         } while (!commit.is_resize_due);                  or until a call gives MUSTER_ABORTED
 *         muster_comm_free(world);
 *     }
 *
 * When the job no longer needs a node, joining or muster_comm_world fails with
 * MUSTER_REASON_REMOVED. The program should then call muster_node_finish, and exit with success.
 * A node that gets MUSTER_REASON_PEER_FINISHED there should do the same, provided that the
 * program's ranks finish only when all of the work is done. That node is a replacement that came
 * after the last step. */
#ifndef MUSTER_ELASTIC_H
#define MUSTER_ELASTIC_H

#include <muster/comm.h>

/* Where a world stands in the training. Set `size` before asking. All members get the same values,
 * except in `is_behind`. */
typedef struct muster_progress {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* The job's epoch when the world formed. */
    uint64_t epoch;
    /* How many times this world has formed, from 1. */
    uint64_t generation;
    /* The most steps that any member had committed when the world formed, plus this world's
     * commits. */
    uint64_t step;
    /* The lowest rank that came with the most steps. */
    int32_t source;
    /* Whether some member came with fewer steps. muster_comm_member says which. */
    int32_t is_copy_needed;
    /* Whether this member came with fewer steps. */
    int32_t is_behind;
} muster_progress;

/* Describes a world's progress. It exchanges nothing, and refuses any other communicator. */
MUSTER_API muster_status muster_comm_progress(const muster_comm *world, muster_progress *out,
                                              muster_error *error);

/* Brings every member's state up to date. Every member calls this on a new world, with a state of
 * the same size. If any is behind, or no step has been committed yet, it is a broadcast from the
 * source; otherwise it does nothing. The bytes arrive in a copy first, so after a failure the state
 * is as it was. */
MUSTER_API muster_status muster_comm_sync_state(muster_comm *world, void *state, size_t bytes,
                                                muster_error *error);

/* Says which step this node's state is at. Call it after loading a checkpoint, or after copying a
 * state that is not one buffer. The other members learn the step when the next world forms, or at
 * the next commit, which goes on from the highest step of any member. Accepts NULL. */
MUSTER_API void muster_node_set_step(muster_node *node, uint64_t step);

/* The outcome of muster_comm_commit. Set `size` before asking. All members get the same values,
 * except in `is_leaving`. */
typedef struct muster_commit {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* How many steps are committed now. */
    uint64_t step;
    /* Whether every member voted for the step. */
    int32_t is_committed;
    /* The lowest rank that voted against the step, or -1. */
    int32_t objector;
    /* Whether all members should free this world and ask for the next. */
    int32_t is_resize_due;
    /* Whether this node asked to leave. If so, it may finish at once. */
    int32_t is_leaving;
} muster_commit;

/* Ends a step: a collective that takes every member's vote, where 0 is against. It never waits for
 * the scheduler. Apply the step only if this succeeds and says that it is committed. If a member is
 * lost meanwhile, it may succeed on some and fail on others; the next world settles that. */
MUSTER_API muster_status muster_comm_commit(muster_comm *world, int32_t vote, muster_commit *out,
                                            muster_error *error);

/* Asks to leave the job cleanly, as on pre-emption. The node gives up its rank at its next commit,
 * or its next wait for a world, and no call of the others fails. Under `abort` that fails the job.
 * Any thread or signal handler may call it. Accepts NULL. */
MUSTER_API void muster_node_request_leave(muster_node *node);

#endif
