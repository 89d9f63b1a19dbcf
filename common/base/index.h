/* Finds objects by a string inside them, through the C library's balanced tree, so that no choice
 * of names can make it slow. A zeroed index is empty; it must be emptied before it is dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct index {
    void *root;
};

/* `key` is a character array within the object, and no other object has its value. False if
 * memory ran out. */
bool index_add(struct index *index, const char *key);

/* Does nothing unless this very object is in the index. */
void index_remove(struct index *index, const char *key);

void *index_find(const struct index *index, const char *key, size_t key_offset);

/* Gives up to `capacity` keys, in strcmp's order, that start with `prefix` and come after `after`.
 * It walks the whole index. */
size_t index_list(const struct index *index, const char *prefix, const char *after,
                  const char **keys, size_t capacity);

#define INDEX_FIND(index, key, type, field) ((type *)index_find(index, key, offsetof(type, field)))
