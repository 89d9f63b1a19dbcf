/* Finds objects by a string inside them, through the C library's balanced tree, so that no choice
 * of names can make it slow. A zeroed index is empty; it must be emptied before it is dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct index {
    void *root;
};

/* Adds the object that contains the character array `key`. No other object in the index may have
 * the same key. Returns false if memory ran out. */
bool index_add(struct index *index, const char *key);

/* Does nothing unless this very object is in the index. */
void index_remove(struct index *index, const char *key);

/* Returns the object with that key, or NULL. `key_offset` is the offset of the key in the
 * object. */
void *index_find(const struct index *index, const char *key, size_t key_offset);

/* The first object, in strcmp's order, whose key starts with `prefix` and comes after `after`. */
void *index_next(const struct index *index, const char *prefix, const char *after,
                 size_t key_offset);

#define INDEX_FIND(index, key, type, field) ((type *)index_find(index, key, offsetof(type, field)))
#define INDEX_NEXT(index, prefix, after, type, field)                                              \
    ((type *)index_next(index, prefix, after, offsetof(type, field)))
