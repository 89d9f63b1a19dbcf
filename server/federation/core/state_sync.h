/* Copying one server's state and models to the others. */
#pragma once

#include "common/base/error.h"
#include "server/federation/core/replica_state.h"

/* A collective. Afterwards every replica's `state` is the source's, and is ready to be stored. */
muster_status state_sync_run(struct replica *replica, int32_t source, muster_error *error);
