#include "server/parameters/core/budget.h"

muster_status budget_block_grow(struct budget_block *block, size_t bytes,
                                struct memory_budget *budget, bool ignores_limit,
                                muster_error *error)
{
    ignores_limit |= bytes == 0;
    bytes = MAX(bytes, 1);
    if (bytes <= block->bytes)
        return MUSTER_OK;
    const size_t more = bytes - block->bytes;
    const size_t used = atomic_fetch_add(&budget->used_bytes, more);
    const bool fits = ignores_limit || used + more <= budget->limit_bytes;
    void *memory = fits ? realloc(block->memory, bytes) : NULL;
    if (memory != NULL) {
        *block = (struct budget_block){memory, bytes};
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

void budget_block_shrink(struct budget_block *block, size_t bytes, struct memory_budget *budget)
{
    bytes = MAX(bytes, 1);
    if (bytes >= block->bytes)
        return;
    void *memory = realloc(block->memory, bytes);
    budget->used_bytes -= block->bytes - bytes;
    *block = (struct budget_block){memory != NULL ? memory : block->memory, bytes};
}

void budget_block_fini(struct budget_block *block, struct memory_budget *budget)
{
    free(block->memory);
    budget->used_bytes -= block->bytes;
    *block = (struct budget_block){0};
}
