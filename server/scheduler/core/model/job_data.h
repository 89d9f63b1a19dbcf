/* The data that the scheduler keeps for a job's own use: events, log lines, values, routes and
 * barriers. The code that changes it is in services/. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "server/scheduler/core/model/types.h"

/* An entry of a run's event log, with the run's state, epoch and sizes at that time. */
struct job_event {
    struct list_entry in_run;
    uint64_t sequence;
    int64_t time_ms;
    enum event_type type;
    enum run_state state;
    uint64_t epoch;
    int32_t workers;
    int32_t servers;
    struct cause cause; /* The message, node and rank are valid even if the status is MUSTER_OK. */
    uint64_t communicator_id;
    int32_t code;
    const uint8_t *data;
    size_t data_size;
    const struct node *suspect; /* The node to dial, in an EVENT_PROBE. Probes are not logged. */
};

struct log_line {
    struct list_entry in_run;
    uint64_t sequence;
    int64_t time_ms;
    name_text node_id;
    int32_t rank;
    char text[];
};

/* Who makes a request about a run's data, and how a retry of it is recognised. */
struct requester {
    struct run *run;
    struct node *node;      /* NULL for an admin, who may use only the values. */
    const char *request_id; /* A change whose id has been seen is not made again. May be empty. */
    int64_t max_wait_ms;    /* How long the caller will listen for an answer. */
    uint64_t digest; /* A hash that tells a retry from another request with the same id, or 0. */
};

/* The result of a request that has been carried out. A retry gets this result, and is not carried
 * out again. */
struct request_receipt {
    struct list_entry in_owner;
    const struct node *node; /* NULL if an admin made the request. */
    uint64_t number;
    name_text request_id;
    int64_t result;
    uint64_t digest; /* The request's hash, or 0 if that is not known. */
    bool is_barrier;
};

/* A key with its value, or a route's name with its address. An entry also exists without a value
 * while some caller waits for one. */
struct entry {
    struct entry_table *table;
    struct list_entry in_table;
    struct list_entry in_owner;
    struct node *owner; /* The node that registered the route; NULL for a value. */
    struct list waiters;
    uint8_t *value; /* NULL while unset. It ends in a zero byte that `size` does not count. */
    size_t size;
    char key[];
};

/* A run's values, or its routes. */
struct entry_table {
    struct run *run;
    struct index by_key;
    struct list entries;
    size_t count; /* The number of entries that have a value. */
    size_t bytes; /* The memory taken by the entries that have a value. */
};

struct barrier {
    struct run *run;
    uint64_t number;
    struct list_entry in_run;
    name_text name;
    enum role of_role; /* The role whose ranks must all come, or 0 if `size` applies. */
    int32_t size;
    int32_t arrived_count; /* Counts nodes. With retries, one node may have several waiters. */
    struct list waiters;
};
