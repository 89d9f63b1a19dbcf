/* A run's first forming: which nodes get a slot, when the run starts, and which ranks they get. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Gives ranks to the nodes that have a slot, and makes the run ready. */
void forming_start(struct run *run);

/* Returns whether the policy is `shrink` and the minimum of nodes has come. */
bool forming_can_start_with_fewer(const struct run *run);

/* Gives free slots to spares, and starts the run if it need not wait for more nodes. */
void forming_review(struct run *run);
