#include "common/base/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/macros.h"

uint8_t *buffer_reserve(struct buffer *buffer, size_t size)
{
    const size_t held = buffer_size(buffer);
    if (buffer->memory != NULL && size <= buffer->capacity - buffer->end)
        return buffer->memory + buffer->end;
    if (size > SIZE_MAX / 4)
        return NULL;

    /* Moving the contents down only when that frees as much as it moves keeps appends amortised
     * O(1). */
    if (buffer->memory != NULL && buffer->start >= held && held + size <= buffer->capacity) {
        memmove(buffer->memory, buffer->memory + buffer->start, held);
        buffer->start = 0;
        buffer->end = held;
        return buffer->memory + held;
    }
    const size_t capacity = MAX(buffer->end + size, MAX(2 * buffer->capacity, 256));
    uint8_t *memory = realloc(buffer->memory, capacity);
    if (memory == NULL)
        return NULL;
    buffer->memory = memory;
    buffer->capacity = capacity;
    return memory + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->end += size;
}

bool buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0)
        return true;
    uint8_t *room = buffer_reserve(buffer, size);
    if (room == NULL)
        return false;
    memcpy(room, bytes, size);
    buffer_commit(buffer, size);
    return true;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    buffer->start += size;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

void buffer_fini(struct buffer *buffer)
{
    free(buffer->memory);
    *buffer = (struct buffer){0};
}
