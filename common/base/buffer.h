/* A growing queue of bytes. A zeroed one is empty; its users set the bounds. */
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

/* Never NULL. Valid until the buffer next grows. */
static inline const uint8_t *buffer_data(const struct buffer *buffer)
{
    return buffer->memory != NULL ? buffer->memory + buffer->start : (const uint8_t *)"";
}

/* Room for `size` more bytes, to be kept by buffer_commit. NULL if memory ran out. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_consume(struct buffer *buffer, size_t size);

/* Frees the memory, and leaves an empty buffer. */
void buffer_fini(struct buffer *buffer);
