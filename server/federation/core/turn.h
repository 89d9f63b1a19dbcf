/* The replicas' turn, by which the servers of a federation keep one state without a leader. Every
 * server takes each turn, in these steps:
 *
 * 1. It takes the proposals that its RPC handlers have queued, after waiting briefly if there are
 *    none.
 * 2. The servers exchange their proposals and their clocks in one allgather. All use the time of
 *    rank 0.
 * 3. Each applies every proposal (apply.h), server by server. The first server is the attempt's
 *    number modulo the number of servers, and the others follow in rank order, wrapping round. All
 *    replicas thus see the same requests in the same order at the same time, and reach the same
 *    counts and the same state.
 * 4. It closes the rounds that are full or overdue (rounds.h).
 * 5. If the updates are complete, the servers add up their sums, and each computes the next model.
 *    Only these sums differ between servers, because an upload stays on the server that received
 *    it.
 * 6. If the state has changed, each stores it, and they compare their models' checksums
 *    (publish.h). That comparison is also a barrier, so what a turn changes is on every disk before
 *    any of its answers leaves.
 *
 * If a turn fails, the caller suspends the replica, which goes back to its stored state. */
#pragma once

#include "common/base/error.h"

struct replica;

/* A collective. *now_ms gets the time on which all servers agreed. MUSTER_DATA_LOSS means that this
 * server's state is damaged. */
muster_status replica_take_turn(struct replica *replica, int64_t *now_ms, muster_error *error);
