/* The scheduler's records, as keys and values of a store.
 *
 * A key is a path from the run down to the item, so keys sort in the order that core/restore.h
 * needs. A value is one line with the record's kind and its fields in JSON, followed by the
 * record's bytes if it has any. */
#pragma once

#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/store/store.h"

/* Stages the record for the store's next commit. Fails only if memory ran out. */
muster_status records_stage(struct store *store, const struct record *record, muster_error *error);

/* Loads the store into a new scheduler that has been given the time. If this fails, the scheduler
 * can only be freed. */
muster_status records_load(struct store *store, struct scheduler *scheduler, muster_error *error);
