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

struct search {
    const char *bound;
    bool includes_bound;
    const char *found;
};

/* The C library's tree finds only exact matches. This comparison never reports a match, so the
 * search descends to where the bound would be. The last key at which it turns left is the first key
 * beyond the bound. */
static int compare_for_upper_bound(const void *wanted, const void *key)
{
    struct search *search = (struct search *)wanted;
    const int order = strcmp(search->bound, key);
    if (order > 0 || (order == 0 && !search->includes_bound))
        return 1;
    search->found = key;
    return -1;
}

void *index_next(const struct index *index, const char *prefix, const char *after,
                 size_t key_offset)
{
    const bool is_first = strcmp(after, prefix) < 0;
    struct search search = {.bound = is_first ? prefix : after, .includes_bound = is_first};
    tfind(&search, &index->root, compare_for_upper_bound);
    return search.found != NULL && strncmp(search.found, prefix, strlen(prefix)) == 0
               ? (char *)search.found - key_offset
               : NULL;
}
