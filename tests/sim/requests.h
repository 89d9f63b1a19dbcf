/* Turns the requests of the actors and of the operator into calls of the state machine. */
#pragma once

#include "tests/sim/sim.h"

void requests_handle(struct sim *sim, struct call *call);
/* Makes a random request as the operator, and checks that a refusal changes nothing. */
void requests_operate(struct sim *sim);
