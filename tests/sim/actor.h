/* A simulated node. Once the faults have stopped, it only keeps up with the world; until then it
 * makes any call at random. */
#pragma once

#include "tests/sim/sim.h"

void actor_start(struct sim *sim, int index);
void actor_act(struct sim *sim, int index);
void actor_reconnect(struct sim *sim, int index);
void actor_receive(struct sim *sim, const struct answer *answer);
