/* A growing queue of bytes. A zeroed buffer is empty. It has no limit, so its users must bound
 * it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *memory;
    size_t start;
    size_t end;
    size_t capacity;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Returns the queued bytes, never NULL. The pointer is valid until the buffer next grows. */
static inline const uint8_t *buffer_data(const struct buffer *buffer)
{
    return buffer->memory != NULL ? buffer->memory + buffer->start : (const uint8_t *)"";
}

/* Returns room for `size` more bytes, or NULL if memory ran out. buffer_commit then queues the
 * bytes that were written there. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_consume(struct buffer *buffer, size_t size);

/* Frees the memory, and leaves an empty buffer. */
void buffer_fini(struct buffer *buffer);
