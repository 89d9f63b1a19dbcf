/* A history of all that the scheduler has acknowledged. Its later answers and states are checked
 * against this. */
#pragma once

#include "tests/sim/sim.h"

struct acknowledged *acknowledged_new(void);
void acknowledged_free(struct acknowledged *acknowledged);
void acknowledged_add(struct sim *sim, const struct answer *answer);
void acknowledged_note_add(struct sim *sim, uint64_t run);
void acknowledged_note_world(struct sim *sim, const struct generation *generation);
void acknowledged_note_rollback(struct sim *sim);
void acknowledged_check(struct sim *sim);
