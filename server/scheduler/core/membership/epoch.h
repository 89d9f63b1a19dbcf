/* Deriving a formed run's state and epoch from its rank tables. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Raises the epoch if a role has new ranks and no holes, and moves the run to the state that its
 * holes and its change of size imply. */
void membership_publish(struct run *run);
