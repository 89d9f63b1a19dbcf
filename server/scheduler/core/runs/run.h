/* Questions about a run, and its share of the scheduler's limit on nodes. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Returns the state in words, such as "scaling out". */
const char *run_state_name(enum run_state state);

/* Brings the run's share of the scheduler's `live_slots` up to date. Call it after a change to the
 * run's size or nodes. */
void run_count_slots(struct run *run);

/* Returns whether a node that states this run id means this run. */
bool run_is_named(const struct run *run, const char *id);

/* Returns the role that `shrink` applies to, and whose finish ends the run. That is the workers, if
 * the run began with any. */
enum role run_main_role(const struct run *run);

/* Returns the setting that holds how many ranks the role should have. */
int64_t *run_wanted_size(struct run *run, enum role role);

/* Returns the fewest ranks that the role may be scaled or shrunk to. */
int32_t run_least_size(const struct run *run, enum role role);

/* Returns the shortest join timeout among the nodes that have a rank or a slot. */
int64_t run_join_timeout_ms(const struct run *run);

/* Fails with the first cause if the run has failed, and with MUSTER_FAILED_PRECONDITION if it has
 * finished. */
muster_status run_check_live(const struct run *run, muster_error *error);

/* Like run_check_live, for an operator's request. To an operator, a failed run is a wrong
 * precondition and not an abort. */
muster_status run_check_changeable(const struct run *run, muster_error *error);

/* Returns whether every node has gone or finished. With `counts_closed_streams`, a node whose event
 * stream has closed counts as gone. */
bool run_is_deserted(const struct run *run, bool counts_closed_streams);

/* Returns "workers" or "servers". */
const char *role_plural(enum role role);
