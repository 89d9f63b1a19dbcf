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
