/* Doing everything that follows from a change to a run's nodes. Requests change only the node that
 * they are about, and then call membership_review, so the consequences always come in the same
 * order. */
#pragma once

#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/run_data.h"

/* Starts a forming run that is full. In a formed run, it gives holes to spares, shrinks, finishes
 * the run if its work is done, publishes the state, completes groups and barriers, and advances a
 * change of size. It repeats these steps until nothing changes. */
void membership_review(struct run *run);

/* Handles the deadline of a change of size: rolls the change back if that is still possible, and
 * otherwise concludes it. */
void membership_on_scaling_overdue(struct timer *timer);
