/* Noticing when the scheduler itself was not running, for example because it was stopped or swapped
 * out. A peer's silence during such a stall proves nothing, so it must not count towards a
 * timeout. */
#pragma once

#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Adds any stall since the last check to the run's `stall.total_ms`. */
void stall_note(struct run *run);

/* Starts the periodic timer by which a live run notices stalls. */
void stall_start_checks(struct run *run);

/* Call this first in the handler of a timer that treats silence as a loss. If the scheduler has
 * just been stalled, the peer's messages may be waiting to be read. In that case this sets the
 * timer again and returns true. `was_deferred` limits that to once. */
bool scheduler_defer_after_stall(struct scheduler *scheduler, struct timer *timer,
                                 void (*on_timer)(struct timer *), bool *was_deferred);
