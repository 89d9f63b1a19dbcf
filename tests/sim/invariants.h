/* The invariants of the scheduler's state, which are checked at every step, and a digest of all
 * that must survive a restart. */
#pragma once

#include "tests/sim/sim.h"

void check_state(struct sim *sim);
uint64_t state_digest(const struct scheduler *scheduler);
