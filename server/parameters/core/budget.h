/* A limit on the memory that parameters, and requests for them, may take. Any thread may use a
 * budget, but only one at a time may use a block. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/error.h"

struct memory_budget {
    size_t limit_bytes;
    atomic_size_t used_bytes;
};

/* An allocation that counts against a budget. A zeroed block is empty. */
struct budget_block {
    void *memory;
    size_t bytes;
};

/* Makes the block at least that large, and keeps its contents. Set `ignores_limit` for data that
 * already exists on a disk or on another server: then only the system may refuse the memory. */
muster_status budget_block_grow(struct budget_block *block, size_t bytes,
                                struct memory_budget *budget, bool ignores_limit,
                                muster_error *error);

/* Makes the block at most that large, and returns the rest to the budget. */
void budget_block_shrink(struct budget_block *block, size_t bytes, struct memory_budget *budget);
void budget_block_fini(struct budget_block *block, struct memory_budget *budget);
