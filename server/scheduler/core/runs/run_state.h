/* Moving a run from one state to another, and telling its nodes. The table `may_move` lists the
 * moves that can happen. */
#pragma once

#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Enters the state. If that ends the run, every blocked call is answered and every event stream is
 * ended. */
void run_move(struct run *run, enum run_state state);

/* Ends a live run with this first cause. */
void run_fail(struct run *run, const struct cause *cause);

/* Marks a run that has already ended as failed, with a cause that became known only afterwards. */
void run_correct_outcome(struct run *run, const struct cause *cause);

/* Sets the deadline by which a degraded run must have filled its holes. */
void run_await_replacement(struct run *run);
