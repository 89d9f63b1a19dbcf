/* A rendezvous holds the launchers of one job. Changes to it only schedule a review, which
 * rendezvous_review.h carries out. */
#pragma once

#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Returns NULL if the job has no rendezvous. */
struct rendezvous *rendezvous_find(const struct scheduler *scheduler, const char *job);

/* Returns the job's latest run, or NULL. */
struct run *rendezvous_latest_run(const struct rendezvous *rendezvous);

/* Returns the run that the current launchers belong to. Returns NULL if no run is live, or if the
 * live run has lost every node, in which case a new launch will supersede it. */
struct run *rendezvous_live_run(const struct rendezvous *rendezvous);

/* Returns the launcher whose settings the job's next run will have, or NULL. */
const struct launcher *rendezvous_first_launcher(const struct rendezvous *rendezvous);

/* Advances the rendezvous's clock, and returns it. */
int64_t rendezvous_read_clock(struct rendezvous *rendezvous);

/* Returns the least time between two reviews. A review looks at every launcher, so with many
 * launchers, changes that come close together share one. */
int64_t rendezvous_pause_ms(const struct rendezvous *rendezvous);

/* Schedules a review. A review has effects and may free launchers, so it never runs in the middle
 * of another change. */
void rendezvous_review_soon(struct rendezvous *rendezvous);

/* Returns NULL if memory ran out. The next review frees a rendezvous that has no launcher by
 * then. */
struct rendezvous *rendezvous_find_or_add(struct scheduler *scheduler, const char *job);

/* Call this when the run's nodes have changed, since waiting launchers may now have a place. */
void launchers_note_change(const struct run *run);

/* Marks the launchers of a run that has ended as LAUNCHER_FORMER, and gives them its failure. */
void launchers_note_run_end(const struct run *run);
