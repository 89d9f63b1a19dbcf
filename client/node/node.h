/* The basic operations on a node, which every other part of the library builds on: checking a
 * handle, and counting references. lifecycle.h makes and ends nodes. */
#pragma once

#include "client/node/node_state.h"

/* Drops one reference. The last one frees the node's memory and stops its control thread. */
void node_release(muster_node *node);

/* Fails in a child process that has inherited the node through fork(). */
muster_status node_check_fork(const muster_node *node, muster_error *error);

/* Fails if the node is NULL or inherited. */
muster_status node_check_handle(const muster_node *node, muster_error *error);

/* Asks the program's `interrupted` callback, and gives MUSTER_CANCELLED if that says so. Only the
 * program's own threads may call this. */
muster_status node_check_interrupt(const muster_node *node, muster_error *error);

/* The deadline for a request, starting now, that the scheduler should answer at once. */
int64_t node_scheduler_deadline_ms(const muster_node *node);

/* Records the node's rank, unless it already has one from a later epoch, and ends the wait of a
 * thread that is joining. Only the control thread may call this. */
void node_take_rank(muster_node *node, int32_t rank, uint64_t epoch);
