/* Building a scheduler's state again from its records. They come in order: a run, and then its
 * items by kind; each item is followed by what belongs to it, and items of a kind are oldest first.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* A record as it was stored. `facts` is a struct of the kind's type, with none of its links. */
struct stored_record {
    enum record_kind kind;
    const void *contents;
    const char *name;        /* Of a run's job, or an entry's key. */
    struct byte_string data; /* An entry's value, a line's text or an event's data. */
};

/* Start from {scheduler}, which must be new and have been given the time. */
struct restoration {
    struct scheduler *scheduler;
    struct run *run;
    struct node *node;
    struct group *group;
    struct generation *generation;
    int32_t awaited_members;
    struct buffer nodes; /* Pointers to the run's, by number. */
};

/* Refuses a record that does not fit those before it. *out is the record as it would be made now.
 */
muster_status restoration_add(struct restoration *at, const struct stored_record *stored,
                              struct record *out, muster_error *error);

/* Call it in any case, with the status so far. If it fails, the scheduler can only be freed. Else
 * every lease has a fresh period, and every deadline starts again. */
muster_status restoration_end(struct restoration *at, muster_status status, muster_error *error);
