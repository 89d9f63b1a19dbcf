/* The workers that a parameter server knows of. The server's mutex guards the table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/limits.h"

struct worker_connection;

struct worker_entry {
    char node_id[LIMIT_NAME_BYTES + 1];
    /* Until the worker has said hello, `clock` is only the step at which it would begin. */
    bool has_said_hello;
    bool has_pushed;
    bool is_expected;    /* Steps wait for this worker. */
    uint64_t clock;      /* In asynchronous mode, the step of its last push. */
    int64_t released_ms; /* When its last asynchronous push was released. */
    struct worker_connection *connection;
};

/* The workers are sorted by node id, which is also the order in which their gradients are
 * summed. */
struct worker_table {
    size_t count;
    struct worker_entry *workers[LIMIT_PARAMETER_WORKERS];
};

/* Returns the worker with that node id, and adds it if it is new. Returns NULL if the table is full
 * or memory ran out. */
struct worker_entry *worker_table_find_or_add(struct worker_table *worker_table,
                                              const char *node_id);

/* Frees the workers that are neither expected nor connected. */
void worker_table_prune(struct worker_table *worker_table);
