/* A simulated node. While faults are injected, it makes any call at random. Once they have stopped,
 * it only makes the calls that keep it in the world. */
#pragma once

#include "tests/sim/sim.h"

void actor_start(struct sim *sim, int index);
/* Sends the actor's heartbeat and its next request, if they are due. */
void actor_act(struct sim *sim, int index);
/* Has the actor open its event stream again, and soon repeat its request. */
void actor_reconnect(struct sim *sim, int index);
void actor_receive(struct sim *sim, const struct answer *answer);
