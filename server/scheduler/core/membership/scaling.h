/* A change of a run's size, from its start until it is done or rolled back.
 *
 * A scale-out adds ranks above `settled`, which spares fill. Once all of these newcomers wait for
 * the world, EVENT_RESIZE_DUE tells the members to form it again at their next step boundary. If
 * any member had committed a step, there is state to hand over, and the change is done only when
 * every member of the new world has called ReportDone. A rollback removes the newcomers, and fails
 * the new world if it has formed.
 *
 * A scale-in marks nodes as departing, and sends the same event. It is applied when the first
 * member asks for the next world: the departing nodes lose their ranks, the rest are renumbered,
 * and the change can no longer be rolled back. Each departing node goes at its own step boundary.
 *
 * Under `shrink`, a run that is smaller than it should be starts a scale-out by itself when spares
 * come. membership/review.h handles the deadline of a change. */
#pragma once

#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Removes a leaving node that has reached its step boundary. */
void scaling_dismiss(struct node *node);

/* Takes the ranks from the role's departing nodes. Called when a member has reached its step
 * boundary, or a departing node has gone. */
void scaling_apply(struct run *run, enum role role);

/* Ends the change with the nodes that the run has now. */
void scaling_conclude(struct run *run);

/* Gives the change its whole timeout from now. */
void scaling_set_deadline(struct run *run);

/* Announces a change for which the rank tables have been prepared. A timeout of 0 means the run's
 * join timeout. */
void scaling_begin(struct run *run, enum run_state kind, int64_t timeout_ms);

/* Returns whether a scale-out, or a scale-in that has not been applied, is under way. */
bool scaling_can_roll_back(const struct run *run);

/* Returns the run to its earlier size. */
void scaling_roll_back(struct run *run, const char *why);

/* Takes the next step of a change, if one is due. Returns true if the run must be reviewed
 * again. */
bool scaling_advance(struct run *run);
