#include "server/parameters/budget.h"

muster_status block_grow(struct block *block, size_t bytes, struct budget *budget, bool is_owed,
                         muster_error *error)
{
    is_owed |= bytes == 0;
    bytes = MAX(bytes, 1);
    if (bytes <= block->bytes)
        return MUSTER_OK;
    const size_t more = bytes - block->bytes;
    const size_t used = atomic_fetch_add(&budget->used_bytes, more);
    const bool fits = is_owed || used + more <= budget->limit_bytes;
    void *memory = fits ? realloc(block->memory, bytes) : NULL;
    if (memory != NULL) {
        *block = (struct block){memory, bytes};
        return MUSTER_OK;
    }
    budget->used_bytes -= more;
    if (fits)
        return error_no_memory(error);
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                     "it needs %zu bytes more, and %zu of its %zu are taken; raise "
                     "--parameter-memory, or add servers",
                     more, used, budget->limit_bytes);
}

void block_shrink(struct block *block, size_t bytes, struct budget *budget)
{
    bytes = MAX(bytes, 1);
    if (bytes >= block->bytes)
        return;
    void *memory = realloc(block->memory, bytes);
    budget->used_bytes -= block->bytes - bytes;
    *block = (struct block){memory != NULL ? memory : block->memory, bytes};
}

void block_fini(struct block *block, struct budget *budget)
{
    free(block->memory);
    budget->used_bytes -= block->bytes;
    *block = (struct block){0};
}
