/* Creating and freeing runs and their jobs. An ended run is kept for a while, so that its outcome
 * can be read. */
#pragma once

#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* Links a run of which only the stored fields are set into the scheduler and its job. If memory
 * runs out, frees the run and returns false. */
bool run_adopt(struct scheduler *scheduler, struct run *run, const char *job);

/* Makes a forming run without nodes, and its job if there is none. An empty id gets a random one.
 * Returns NULL if memory ran out. If no node can be added, undo this with run_forget. */
struct run *run_new(struct scheduler *scheduler, const char *job, const char *id,
                    const struct job_settings *settings);

/* Frees the run but leaves its records. The job goes with its last run. */
void run_free(struct run *run);

/* Drops the run's records and frees it. */
void run_forget(struct run *run);

/* Frees what only a live run needs, and sets the timer that forgets the run, counting from its
 * `ended_ms`. */
void run_move_to_ended(struct run *run);

/* Forgets ended runs while they are too many or take too much memory. */
void run_forget_surplus(struct scheduler *scheduler);
