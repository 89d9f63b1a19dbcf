/* Accounting for the memory that runs keep, and the limits on it.
 *
 * A live run is charged for its values, routes, log, events and former nodes. Its other nodes are
 * bounded by their number. An ended run is charged for all that it still has. Groups are counted
 * separately, so that no job's values can keep another job from forming its world. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"

/* OVERHEAD_BYTES estimates the cost of one allocation and of an index's entry for it. */
enum {
    OVERHEAD_BYTES = 64,
    NODE_BYTES = sizeof(struct node) + 3 * OVERHEAD_BYTES + sizeof(muster_error)
};

/* Adds to the run's bytes, and to those of all live or all ended runs. */
void retention_charge(struct run *run, size_t bytes);

/* Undoes a charge. */
void retention_refund(struct run *run, size_t bytes);

/* Moves the run and its charges among the ended runs. */
void retention_note_end(struct run *run);

/* Returns how many events or former nodes the run may keep now. That is `usual`, unless the live
 * runs are over their limit. */
size_t retention_history_limit(const struct run *run, size_t usual);

/* Refuses a change that would take the live runs over their limit. */
muster_status retention_check_room(const struct run *run, size_t more_bytes, muster_error *error);

/* Fails if the groups and instances of all jobs are at their limit. */
muster_status retention_check_group_room(const struct run *run, muster_error *error);
