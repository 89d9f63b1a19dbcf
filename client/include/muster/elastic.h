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
 * So should one that gets MUSTER_REASON_PEER_FINISHED there, if its ranks finish only when all of
 * the work is done: it is a replacement that came after the last step. */
#ifndef MUSTER_ELASTIC_H
#define MUSTER_ELASTIC_H

#include <muster/comm.h>

/* Set `size` before asking. All members of a world get the same, but for the last field. */
typedef struct muster_progress {
    size_t size;
    uint64_t epoch;         /* The job's, when the world formed. */
    uint64_t generation;    /* Counts the formings of this world, from 1. */
    uint64_t step;          /* The most that any member had committed, plus this world's commits. */
    int32_t source;         /* The lowest rank that came with the most. */
    int32_t is_copy_needed; /* Some member came with fewer; muster_comm_member says which. */
    int32_t is_behind;      /* This one did. */
} muster_progress;

MUSTER_API muster_status muster_comm_progress(const muster_comm *world, muster_progress *out,
                                              muster_error *error);

/* Every member calls this on a new world, with a state of the same size. If any is behind, or no
 * step has been committed yet, it is a broadcast from the source; otherwise it does nothing. The
 * bytes arrive in a copy first, so after a failure the state is as it was. */
MUSTER_API muster_status muster_comm_sync_state(muster_comm *world, void *state, size_t bytes,
                                                muster_error *error);

/* Says which step this node's state is at: after loading a checkpoint, or after copying a state
 * that is not one buffer. The next world is told; or the next commit, which goes on from the
 * highest step of any member. Accepts NULL. */
MUSTER_API void muster_node_set_step(muster_node *node, uint64_t step);

/* Set `size` before asking. All members get the same, but for the last field. */
typedef struct muster_commit {
    size_t size;
    uint64_t step;         /* How many are committed now. */
    int32_t is_committed;  /* Every member voted for it. */
    int32_t objector;      /* Else the lowest rank that did not; or -1. */
    int32_t is_resize_due; /* All should free this world and ask for the next. */
    int32_t is_leaving;    /* This node asked to leave. It may finish at once. */
} muster_commit;

/* Ends a step: a collective that takes every member's vote, where 0 is against. It never waits for
 * the scheduler. Apply the step only if this succeeds and says that it is committed. If a member is
 * lost meanwhile, it may succeed on some and fail on others; the next world settles that. */
MUSTER_API muster_status muster_comm_commit(muster_comm *world, int32_t vote, muster_commit *out,
                                            muster_error *error);

/* For pre-emption: the node gives up its rank at its next commit, or its next wait for a world, and
 * no call of the others fails. Under `abort` that fails the job. Any thread or signal handler may
 * call it. Accepts NULL. */
MUSTER_API void muster_node_request_leave(muster_node *node);

#endif
