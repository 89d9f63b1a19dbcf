#include "common/base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/macros.h"

enum {
    FIRST_BLOCK_BYTES = 960,
    LARGEST_BLOCK_BYTES = 64 * 1024
};

struct arena_block {
    struct arena_block *next;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char bytes[];
};

static struct arena_block *add_block(struct arena *arena, size_t size)
{
    const size_t doubled = arena->blocks != NULL ? 2 * arena->blocks->capacity : FIRST_BLOCK_BYTES;
    const size_t capacity = MAX(size, MIN(doubled, LARGEST_BLOCK_BYTES));
    if (capacity > arena->budget_bytes)
        return NULL;
    struct arena_block *block = malloc(sizeof *block + capacity);
    if (block == NULL)
        return NULL;
    *block = (struct arena_block){.next = arena->blocks, .capacity = capacity};
    arena->blocks = block;
    arena->budget_bytes -= capacity;
    return block;
}

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) ||
        __builtin_add_overflow(bytes, alignof(max_align_t) - 1, &bytes))
        return NULL;
    bytes -= bytes % alignof(max_align_t);

    struct arena_block *block = arena->blocks;
    if (block == NULL || bytes > block->capacity - block->used)
        block = add_block(arena, bytes);
    if (block == NULL)
        return NULL;
    block->used += bytes;
    return memset(block->bytes + block->used - bytes, 0, bytes);
}

char *arena_copy_text(struct arena *arena, const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = arena_allocate(arena, 1, size);
    return copy != NULL ? memcpy(copy, text, size) : NULL;
}

void arena_fini(struct arena *arena)
{
    while (arena->blocks != NULL) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        arena->budget_bytes += block->capacity;
        free(block);
    }
}
