/* Rebuilding a scheduler's state from its records. They must come in this order: a run, and then
 * its items by kind. Each item is followed by what belongs to it, and items of one kind come oldest
 * first. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* A record as it was stored. `contents` is a struct of the kind's type, in which only the stored
 * fields are set. */
struct stored_record {
    enum record_kind kind;
    const void *contents;
    const char *name;        /* The name of a run's job, or an entry's key. */
    struct byte_string data; /* An entry's value, a line's text or an event's data. */
};

/* The progress of a restoration. Start with only `scheduler` set. That must be new, and must have
 * been given the time. */
struct restoration {
    struct scheduler *scheduler;
    struct run *run;
    struct node *node;
    struct group *group;
    struct generation *generation;
    int32_t awaited_members;
    struct buffer nodes; /* Pointers to the run's nodes, sorted by number. */
};

/* Adds the next record, or refuses it if it does not fit those before it. *out is the record as the
 * scheduler would make it now. */
muster_status restoration_add(struct restoration *at, const struct stored_record *stored,
                              struct record *out, muster_error *error);

/* Ends a restoration. Call it even after a failure, with the status so far. If it fails, the
 * scheduler can only be freed. Otherwise every lease has a fresh period, and every deadline starts
 * again. */
muster_status restoration_end(struct restoration *at, muster_status status, muster_error *error);
