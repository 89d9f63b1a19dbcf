/* Saying in words who a run, a group or a barrier is waiting for. Status and the errors of timeouts
 * show these sentences. Each takes a pass over the run's nodes. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Says how many members have asked for the group, and who has not. */
struct description group_describe_forming(const struct group *group);

/* Says how many nodes have reached the barrier, and who is late. */
struct description barrier_describe_late(const struct barrier *barrier);

/* Says what the run's change of size is waiting for. */
struct description run_describe_scaling(const struct run *run);

/* Says who is missing from the run, or else from the group or barrier that has waited longest. The
 * text is empty if nobody is. */
struct description run_describe_forming(const struct run *run);

/* Fails with the reason why too few nodes of the role are left. A role of 0 means any. The message
 * ends in "so <outcome>". */
muster_status run_explain_shortage(struct run *run, enum role role, const char *outcome,
                                   muster_error *error);

/* Gives the nodes that others wait for and that wait for nobody themselves. Returns how many. */
size_t run_list_awaited(const struct run *run, const struct node **nodes, size_t capacity);
