/* The part of the scheduler's state that serves a job's own use. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "server/scheduler/core/model/types.h"

struct job_event {
    struct list_entry in_run;
    uint64_t sequence;
    int64_t time_ms;
    enum event_type type;
    enum run_state state;
    uint64_t epoch;
    int32_t workers;
    int32_t servers;
    struct cause cause; /* Its words, node and rank count even where it has no status. */
    uint64_t communicator_id;
    int32_t code;
    const uint8_t *data;
    size_t data_size;
    const struct node *suspect; /* For a probe, which is never kept. */
};

struct log_line {
    struct list_entry in_run;
    uint64_t sequence;
    int64_t time_ms;
    name_text node_id;
    int32_t rank;
    char text[];
};

/* A request that has been carried out, so that a retry of it is not. */
struct request_receipt {
    struct list_entry in_owner;
    const struct node *node; /* NULL for an admin's. */
    uint64_t number;
    name_text request_id;
    int64_t result;
    uint64_t digest; /* Of the request, or 0 if that is not known. */
    bool is_barrier;
};

/* A key's value, or a route's address; or only a name that somebody waits for. */
struct entry {
    struct entry_table *table;
    struct list_entry in_table;
    struct list_entry in_owner;
    struct node *owner; /* Of a route. */
    struct list waiters;
    uint8_t *value; /* With a terminator that is not counted. NULL while there is none. */
    size_t size;
    char key[];
};

struct entry_table {
    struct run *run;
    struct index by_key;
    struct list entries;
    size_t count; /* These two are of entries that have a value. */
    size_t bytes;
};

struct barrier {
    struct run *run;
    uint64_t number;
    struct list_entry in_run;
    name_text name;
    enum role of_role; /* 0 if it has a size instead. */
    int32_t size;
    int32_t arrived_count; /* Nodes, some of which may have several waiters. */
    struct list waiters;
};
