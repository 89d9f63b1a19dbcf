/* Keeps the ranks that launchers were given until their processes register, and applies them then.
 *
 * A rank is applied only to a node that registers as its launcher said it would. A program that
 * chooses its own job, id, size or rank is treated as if it had been started directly. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* Returns whether a slot is kept for the process, which has yet to register. `run` may be NULL. */
bool reservation_is_held(const struct launcher *launcher, const struct launcher_process *process,
                         const struct run *run);

/* Returns how many slots of the role are kept for processes. `run` may be NULL. */
int32_t reservations_count(const struct rendezvous *rendezvous, const struct run *run,
                           enum role role);

/* Like reservations_count, but 0 unless the run is forming. */
int32_t run_held_slots(const struct run *run, enum role role);

/* Returns whether run_held_slots is above 0, which is quicker than counting. */
bool run_holds_a_slot(const struct run *run, enum role role);

/* Returns whether a formed run has a hole for a node that was not promised one. Under `wait`, a
 * hole is kept for a while for the replacement that has been told its rank. */
bool run_has_free_hole(const struct run *run, enum role role);

/* Returns whether the run has both spares and holes, which can only be because those holes are
 * kept. */
bool run_keeps_spares_waiting(const struct run *run);

/* Returns whether launchers have been placed with fewer ranks than the job's size, under
 * `shrink`. */
bool reservations_have_settled(const struct rendezvous *rendezvous, const struct run *run);

/* Puts the promised rank into the request of a launcher's process. Refuses a process that its
 * launcher has reported as ended, or whose launch has failed. */
muster_status reservation_apply(struct scheduler *scheduler, struct registration *request,
                                muster_error *error);

/* Gives a node that starts a run the settings that it leaves unstated, from its own launcher or the
 * one that came first. */
void reservation_inherit_settings(const struct scheduler *scheduler, struct registration *request);

/* Notes that a node has registered, so that no slot is kept for it any longer. */
void reservation_note_node(const struct node *node);
