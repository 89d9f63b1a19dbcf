/* The scheduler's records, as keys and values of a store.
 *
 * A key is a path, whose order is the one that restoration needs. A value is a line with the kind
 * and the facts in JSON, and then the record's bytes, if it has any. */
#pragma once

#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/store/store.h"

/* Fails only if memory ran out. */
muster_status records_stage(struct store *store, const struct record *record, muster_error *error);

/* Into a new scheduler, which has been given the time. If this fails, it can only be freed. */
muster_status records_load(struct store *store, struct scheduler *scheduler, muster_error *error);
