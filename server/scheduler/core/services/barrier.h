/* Named barriers, and who has reached them. A barrier exists only while some call waits at it. */
#pragma once

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"

/* Returns how many nodes must come. A scale-out's newcomers count only once they are in the
 * world. */
int32_t barrier_size(const struct barrier *barrier);

/* Returns whether the node waits at the barrier. */
bool barrier_is_reached_by(const struct barrier *barrier, const struct node *node);

/* The `on_withdrawn` of a barrier's waiters. It frees the barrier with the last of them. */
void barrier_on_withdrawn(struct waiter *waiter);

/* Returns whether all the nodes that the barrier needs wait at it. */
bool barrier_is_full(const struct barrier *barrier);

/* Returns whether the node is late: it counts towards the barrier, but neither waits at it nor has
 * timed out there. */
bool barrier_misses(const struct barrier *barrier, const struct node *node);

/* A size of 0 means all ranks of the node's role. Returns NULL if memory ran out. */
struct barrier *barrier_find_or_add(const struct node *node, const char *name, int32_t size);
