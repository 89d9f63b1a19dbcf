/* Copying one server's ledger and models to the others. */
#pragma once

#include "server/federation/core/council_parts.h"

/* A collective. Afterwards every server's `ledger` is the source's, and ready to be stored. */
muster_status state_sync_run(struct council *council, int32_t source, muster_error *error);
