/* The one bounds-checked reader of wire bytes. Reading past the end sets `failed`, which sticks,
 * and yields zeros; so a parser may check once, after its last read. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
};

/* Consumes and returns the next `size` bytes, or returns NULL if there are too few. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->failed || size > cursor->left) {
        cursor->failed = true;
        return NULL;
    }
    const uint8_t *bytes = cursor->at;
    cursor->at += size;
    cursor->left -= size;
    return bytes;
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    const uint8_t *byte = cursor_take(cursor, 1);
    return byte != NULL ? *byte : 0;
}

static inline uint32_t cursor_u32_big_endian(struct cursor *cursor)
{
    uint32_t value = 0;
    for (int i = 0; i < 4; i++)
        value = value << 8 | cursor_u8(cursor);
    return value;
}

/* Protobuf's base-128 integer. */
static inline uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t byte = cursor_u8(cursor);
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->failed = true;
    return 0;
}
