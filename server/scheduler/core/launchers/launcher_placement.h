/* Chooses the ranks of launchers' processes, each launcher's number among the hosts, and the
 * address of rank 0's host.
 *
 * Processes are sorted in the same order in which a forming run ranks its nodes. Nodes that
 * registered without a launcher are sorted with them, so the ranks that stay free are exactly those
 * that these nodes will get when the run starts. */
#pragma once

#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Returns how many of the launcher's processes need a free slot. The rest will take over from a
 * node that has their id. */
int32_t launcher_placement_slots_needed(const struct launcher *launcher, const struct run *run);

/* Gives ranks to these launchers of one role. They share the free slots in the order of the array.
 * `run` may be NULL. Returns false if memory ran out. */
bool launcher_placement_assign(struct rendezvous *rendezvous, const struct run *run,
                               struct launcher *const *launchers, size_t count, int32_t free_slots);
