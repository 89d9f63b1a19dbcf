/* The end of a turn: making its changes durable, and then visible. */
#pragma once

#include "common/base/error.h"
#include "server/federation/core/replica_state.h"

/* A collective. If the state has changed, it stores it and waits until the other servers have too.
 * It then hands the turn's answers and the new view to the RPC thread. */
muster_status replica_publish(struct replica *replica, muster_error *error);
