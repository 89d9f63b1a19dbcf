#include "tests/sim/memory_store.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/unit.h"

enum {
    MOST_ROWS = 16384
};

struct row {
    size_t size; /* SIZE_MAX for a staged drop. */
    uint8_t *value;
    char key[];
};

struct rows {
    struct row *items[MOST_ROWS];
    size_t count;
};

struct memory_store {
    struct store store;
    struct rows kept; /* Sorted. */
    struct rows staged;
};

static struct memory_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct memory_store, store);
}

static void put(struct store *store, const char *key, const uint8_t *value, size_t size)
{
    struct rows *staged = &self_of(store)->staged;
    const size_t key_size = strlen(key) + 1;
    struct row *row = malloc(sizeof *row + key_size + (value != NULL ? size : 0));
    REQUIRE(row != NULL && staged->count < MOST_ROWS);
    *row = (struct row){size, (uint8_t *)row->key + key_size};
    memcpy(row->key, key, key_size);
    if (value != NULL)
        memcpy(row->value, value, size);
    staged->items[staged->count++] = row;
}

static void drop(struct store *store, const char *key)
{
    put(store, key, NULL, SIZE_MAX);
}

static size_t place_of(const struct rows *rows, const char *key)
{
    size_t low = 0;
    for (size_t high = rows->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(rows->items[middle]->key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void apply(struct rows *kept, struct row *change)
{
    const bool is_drop = change->size == SIZE_MAX;
    const size_t length = strlen(change->key);
    const size_t first = place_of(kept, change->key);
    size_t end = first;
    while (end < kept->count && strncmp(kept->items[end]->key, change->key, length) == 0 &&
           (kept->items[end]->key[length] == '\0' ||
            (is_drop && kept->items[end]->key[length] == STORE_SEPARATOR[0])))
        free(kept->items[end++]);
    REQUIRE(kept->count < MOST_ROWS);
    memmove(kept->items + first + !is_drop, kept->items + end, (kept->count - end) * sizeof change);
    kept->count = kept->count - (end - first) + !is_drop;
    if (is_drop)
        free(change);
    else
        kept->items[first] = change;
}

static muster_status commit(struct store *store, muster_error *error UNUSED)
{
    struct memory_store *self = self_of(store);
    for (size_t i = 0; i < self->staged.count; i++)
        apply(&self->kept, self->staged.items[i]);
    self->staged.count = 0;
    return MUSTER_OK;
}

static muster_status load(struct store *store, store_visitor *visit, void *context,
                          muster_error *error)
{
    const struct rows *kept = &self_of(store)->kept;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < kept->count; i++)
        status =
            visit(context, kept->items[i]->key, kept->items[i]->value, kept->items[i]->size, error);
    return status;
}

static void clear(struct rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        free(rows->items[i]);
    rows->count = 0;
}

void memory_store_lose_staged(struct store *store)
{
    clear(&self_of(store)->staged);
}

static void store_free(struct store *store)
{
    clear(&self_of(store)->staged);
    clear(&self_of(store)->kept);
    free(self_of(store));
}

struct store *memory_store_new(void)
{
    struct memory_store *self = malloc(sizeof *self);
    REQUIRE(self != NULL);
    self->store = (struct store){.put = put,
                                 .drop = drop,
                                 .commit = commit,
                                 .check_room = NULL,
                                 .load = load,
                                 .free = store_free};
    self->kept.count = self->staged.count = 0;
    return &self->store;
}
