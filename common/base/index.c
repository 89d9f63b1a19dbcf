#include "common/base/index.h"

#include <search.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

bool index_add(struct index *index, const char *key)
{
    return tsearch(key, &index->root, compare) != NULL;
}

void index_remove(struct index *index, const char *key)
{
    if (index_find(index, key, 0) == key)
        tdelete(key, &index->root, compare);
}

void *index_find(const struct index *index, const char *key, size_t key_offset)
{
    char *const *found = tfind(key, &index->root, compare);
    return found != NULL ? *found - key_offset : NULL;
}

struct listing {
    const char *prefix;
    const char *after;
    const char **keys;
    size_t capacity;
    size_t count;
};

static void visit(const void *node, VISIT which, void *context)
{
    struct listing *listing = context;
    const char *key = *(const char *const *)node;
    if ((which == postorder || which == leaf) && listing->count < listing->capacity &&
        strcmp(key, listing->after) > 0 &&
        strncmp(key, listing->prefix, strlen(listing->prefix)) == 0)
        listing->keys[listing->count++] = key;
}

size_t index_list(const struct index *index, const char *prefix, const char *after,
                  const char **keys, size_t capacity)
{
    struct listing listing = {prefix, after, keys, capacity};
    twalk_r(index->root, visit, &listing);
    return listing.count;
}
