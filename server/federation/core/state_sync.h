/* Copying one server's ledger and models to the others. */
#pragma once

#include "common/base/error.h"
#include "server/federation/core/replica_state.h"

/* A collective. Afterwards every server's `ledger` is the source's, and ready to be stored. */
muster_status state_sync_run(struct replica *replica, int32_t source, muster_error *error);
