/* The simulated scheduler process. Like the real service, it stores records, and holds answers back
 * until they are committed. */
#pragma once

#include "tests/sim/sim.h"

/* Starts the scheduler from the store. */
void host_start(struct sim *sim);
/* Loses the scheduler, its staged records and its unsent answers. */
void host_crash(struct sim *sim);
/* Commits the staged records, and then delivers the answers. */
void host_flush(struct sim *sim);
/* Closes the actor's calls, and loses its unsent answers. */
void host_disconnect(struct sim *sim, int actor);
/* Ends the call, and returns its answer for the caller to fill in. `node` may be NULL. */
struct answer *host_answer(struct sim *sim, const struct call *call, const struct node *node);
/* Returns the job's latest run, or NULL. */
struct run *host_find_run(const struct sim *sim);
