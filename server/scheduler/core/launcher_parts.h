/* What the files about launchers share with each other and with the rest of the state machine. */
#pragma once

#include <string.h>

#include "server/scheduler/core/launcher.h"
#include "server/scheduler/core/parts.h"

/* launcher.c */
struct rendezvous *rendezvous_find(const struct scheduler *scheduler, const char *job);

/* NULL if memory ran out. The next review frees it unless it has a launcher by then. */
struct rendezvous *rendezvous_find_or_add(struct scheduler *scheduler, const char *job);
void rendezvous_free(struct rendezvous *rendezvous);

/* The job's latest run, or NULL. */
struct run *rendezvous_latest_run(const struct rendezvous *rendezvous);

/* The run that the current launchers belong to. NULL if none is live, or if the live one has lost
 * every node and will give way to them. */
struct run *rendezvous_live_run(const struct rendezvous *rendezvous);

/* The launcher whose settings the job's next run will have, or NULL. */
const struct launcher *rendezvous_first_launcher(const struct rendezvous *rendezvous);

/* Advances the rendezvous's clock, and returns it. */
int64_t rendezvous_read_clock(struct rendezvous *rendezvous);
void rendezvous_review_soon(struct rendezvous *rendezvous);

/* The least time between two reviews. Each looks at every launcher, so where there are many, the
 * changes that come close together share one. */
int64_t rendezvous_pause_ms(const struct rendezvous *rendezvous);

/* Takes a launcher's own id, or that of one of its processes. NULL if the identity differs. */
struct launcher *launcher_find(const struct scheduler *scheduler, const char *id,
                               const struct identity *identity);

/* The launcher's first node in the run, or the one after `after`; or NULL. Retired ones count. */
struct node *launcher_next_node(const struct run *run, const char *launcher_id,
                                const struct identity *identity, const struct node *after);

#define LAUNCHER_EACH_NODE(each, run, launcher_id, identity)                                       \
    for (struct node *each = launcher_next_node(run, launcher_id, identity, NULL); (each) != NULL; \
         (each) = launcher_next_node(run, launcher_id, identity, each))

/* The process that has this node id, or NULL. */
struct launcher_process *launcher_find_process(struct launcher *launcher, const char *node_id);
void launcher_node_id(const struct launcher *launcher, int32_t local_rank, name_text out);

/* The registration that the launcher's processes are expected to make. */
struct registration launcher_registration(const struct launcher *launcher);

/* The number of ranks that these settings give the launcher's role. */
int32_t launcher_role_size(const struct launcher *launcher, const struct job_settings *settings);
void launcher_set_state(struct launcher *launcher, enum launcher_state state);
void launcher_renew(struct launcher *launcher);

/* Ends the launcher's stream, with success if `error` is NULL, and frees it. */
void launcher_end(struct launcher *launcher, const muster_error *error);

/* The run's nodes have changed, so waiting launchers may now have a place. */
void launchers_note_change(const struct run *run);
void launchers_note_run_end(const struct run *run);
void launchers_free(struct scheduler *scheduler);

/* rendezvous.c. Places, refuses or informs the waiting launchers, and frees an empty rendezvous. */
void rendezvous_review(struct timer *timer);

/* attempt.c. NULL if memory ran out. The next review frees it unless it has a launcher by then. */
struct attempt *attempt_new(struct rendezvous *rendezvous, enum role role);
void attempt_free(struct attempt *attempt);

/* Takes a launcher that has its placement. */
void attempt_add(struct attempt *attempt, struct launcher *launcher);

/* Puts a launcher back into the attempt that it states. False if memory ran out. */
bool attempt_restore(struct launcher *launcher, const char *id, int32_t size);

/* An attempt of this role that still has launchers, or NULL. */
const struct attempt *attempt_of_role(const struct rendezvous *rendezvous, enum role role);

/* These accept any launcher. They only record; the next review tells the others. */
void attempt_note_arrival(struct launcher *launcher);
void attempt_note_failed_process(struct launcher *launcher, const char *node_id, const char *how);
void attempt_note_success(struct launcher *launcher);
void attempt_note_departure(struct launcher *launcher);
void attempts_review(struct rendezvous *rendezvous);

/* placement.c. Gives ranks to these launchers of one role, which share that many free seats in the
 * order of the array. `run` may be NULL. False if memory ran out. */
bool launcher_placement_assign(struct rendezvous *rendezvous, const struct run *run,
                               struct launcher *const *launchers, size_t count, int32_t free_slots);

/* The number of the launcher's processes that need a free seat. The rest will take over from a
 * node that has their id. */
int32_t launcher_placement_slots_needed(const struct launcher *launcher, const struct run *run);

/* reservation.c. Gives a launcher's process the rank that it was promised, or refuses it. */
muster_status reservation_apply(struct scheduler *scheduler, struct registration *request,
                                muster_error *error);

/* A node that starts a run inherits what it leaves unstated from the launcher that came first. */
void reservation_inherit_settings(const struct scheduler *scheduler, struct registration *request);
void reservation_note_node(const struct node *node);

/* Whether a seat is kept for the process, which has yet to register. `run` may be NULL. */
bool reservation_is_held(const struct launcher *launcher, const struct launcher_process *process,
                         const struct run *run);
int32_t reservations_count(const struct rendezvous *rendezvous, const struct run *run,
                           enum role role);

/* The seats of a forming run that are kept for launchers' processes. */
int32_t run_held_slots(const struct run *run, enum role role);

/* Whether there is any such seat, which is quicker to find out. */
bool run_holds_a_slot(const struct run *run, enum role role);

/* Whether a run that has formed has a hole for a node that was not promised one. Under `wait`, a
 * hole is kept for a while for the replacement that has been told its rank. */
bool run_has_free_hole(const struct run *run, enum role role);

/* Whether the run has spares beside holes, which can only be because those holes are kept. */
bool run_keeps_spares_waiting(const struct run *run);

/* Whether launchers have been placed with fewer ranks than the job's size, under `shrink`. */
bool reservations_have_settled(const struct rendezvous *rendezvous, const struct run *run);

/* suspension.c. Sets until when the run counts as suspended, and moves its deadlines to match. */
void suspension_set(struct run *run, int64_t until_ms);

/* A node or a launcher that states no step goes with any. */
static inline bool step_ids_differ(const char *a, const char *b)
{
    return a[0] != '\0' && b[0] != '\0' && strcmp(a, b) != 0;
}
