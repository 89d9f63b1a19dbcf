/* A limit on the memory that parameters, and requests for them, may take. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/error.h"

struct memory_budget {
    size_t limit_bytes;
    atomic_size_t used_bytes;
};

/* Memory that is counted. A zeroed block is empty. */
struct budget_block {
    void *memory;
    size_t bytes;
};

/* Makes the block at least that large, keeping its contents. What is `owed` exists already, on a
 * disk or another server, so only the system may refuse it. */
muster_status budget_block_grow(struct budget_block *block, size_t bytes,
                                struct memory_budget *budget, bool ignores_limit,
                                muster_error *error);
void budget_block_shrink(struct budget_block *block, size_t bytes, struct memory_budget *budget);
void budget_block_fini(struct budget_block *block, struct memory_budget *budget);
