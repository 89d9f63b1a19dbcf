/* Many small allocations that are freed together, within a budget. */
#pragma once

#include <stddef.h>

struct arena {
    struct arena_block *blocks;
    size_t budget_bytes; /* How many more bytes the arena may allocate. */
};

#define ARENA_INIT(budget) ((struct arena){.budget_bytes = (budget)})

/* Returns zeroed memory that is aligned for any type, or NULL if the budget or memory ran out. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
char *arena_copy_text(struct arena *arena, const char *text);
void arena_fini(struct arena *arena);
