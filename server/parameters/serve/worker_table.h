/* The workers that a parameter server knows of. The server's mutex guards the table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/limits.h"

struct worker_connection;

struct worker_entry {
    char node_id[LIMIT_NAME_BYTES + 1];
    bool has_said_hello; /* Until then, its clock is only where it would begin. */
    bool has_pushed;
    bool is_expected;    /* Steps wait for it. */
    uint64_t clock;      /* Asynchronously, the step of its last push. */
    int64_t released_ms; /* And when that was let go on. */
    struct worker_connection *connection;
};

/* In the order of their ids, which is also the order of every sum. */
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
