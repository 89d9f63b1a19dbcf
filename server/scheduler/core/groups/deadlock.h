/* Breaking a deadlock that can follow a loss. Some survivors may be waiting for a group or at a
 * barrier, while the rest and the replacement wait for them in the next world. The scheduler cannot
 * know who that group was meant for. So once no node is left that could complete it, its waiters
 * are refused with the loss. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Call this whenever a node may have become blocked. */
void deadlock_break(struct run *run);
