/* A history of all that the scheduler has acknowledged. Its later answers and states are checked
 * against this. */
#pragma once

#include "tests/sim/sim.h"

struct acknowledged *acknowledged_new(void);
void acknowledged_free(struct acknowledged *acknowledged);
/* Checks an answer that is being sent against the history, and adds it. */
void acknowledged_add(struct sim *sim, const struct answer *answer);
/* Counts an AddValue that reached the scheduler, whether or not it is answered. */
void acknowledged_note_add(struct sim *sim, uint64_t run);
/* Checks the ranks and the epoch of a new world against the previous one. */
void acknowledged_note_world(struct sim *sim, const struct generation *generation);
void acknowledged_note_rollback(struct sim *sim);
/* Checks that a restarted scheduler has all that was acknowledged. */
void acknowledged_check(struct sim *sim);
