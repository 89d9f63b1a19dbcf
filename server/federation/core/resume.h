/* How the servers of a new world agree on one state, and leave safe mode.
 *
 * Each server sends the others a summary of its state, and all choose the same server as the
 * source. If a server that is absent may have a later state (membership.h), all stay in safe mode.
 * Otherwise they begin a new term, the source records any interrupted attempt as failed, the others
 * copy its state (state_sync.h), and all store it. */
#pragma once

#include <muster/comm.h>

#include "common/base/error.h"

struct replica;

/* A collective. The world is NULL for a server that stands alone, and must last until
 * replica_suspend. MUSTER_DATA_LOSS means that this server's state is damaged, and
 * MUSTER_ALREADY_EXISTS that it belongs to another federation. */
muster_status replica_resume(struct replica *replica, muster_comm *world, muster_error *error);
