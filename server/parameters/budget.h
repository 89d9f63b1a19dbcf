/* A limit on the memory that parameters, and requests for them, may take. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/error.h"

struct budget {
    size_t limit_bytes;
    atomic_size_t used_bytes;
};

/* Memory that is counted. A zeroed block is empty. */
struct block {
    void *memory;
    size_t bytes;
};

/* Makes the block at least that large, keeping its contents. What is `owed` exists already, on a
 * disk or another server, so only the system may refuse it. */
muster_status block_grow(struct block *block, size_t bytes, struct budget *budget, bool is_owed,
                         muster_error *error);
void block_shrink(struct block *block, size_t bytes, struct budget *budget);
void block_fini(struct block *block, struct budget *budget);
