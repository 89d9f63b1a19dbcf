/* The simulated scheduler process. Like the real service, it stores records, and holds answers back
 * until they are committed. */
#pragma once

#include "tests/sim/sim.h"

void host_start(struct sim *sim);
void host_crash(struct sim *sim);
void host_flush(struct sim *sim);
void host_disconnect(struct sim *sim, int actor);
struct answer *host_answer(struct sim *sim, const struct call *call, const struct node *node);
struct run *host_find_run(const struct sim *sim);
