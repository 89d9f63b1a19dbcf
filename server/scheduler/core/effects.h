/* Asking the scheduler's owner to store a record, or for random bytes. The kind of a record gives
 * the type of its item. */
#pragma once

#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Has the item stored as it is now. */
void record_change(const struct run *run, enum record_kind kind, const void *item);

/* Has the item stored, and the change written to the operator's log. */
void record_notable(const struct run *run, enum record_kind kind, const void *item);

/* Has the item removed from the store, with all that belongs to it. */
void record_drop(const struct run *run, enum record_kind kind, const void *item);

/* Writes at most TOKEN_DIGITS random hexadecimal digits and a terminator. */
void scheduler_random_hex(struct scheduler *scheduler, char *to, size_t digits);
