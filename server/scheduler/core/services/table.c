#include "server/scheduler/core/services/table.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/waiter.h"

static bool is_of_routes(const struct entry_table *table)
{
    return table == &table->run->routes;
}

static enum record_kind kind_of(const struct entry_table *table)
{
    return is_of_routes(table) ? RECORD_ROUTE : RECORD_VALUE;
}

static const char *noun_of(const struct entry_table *table)
{
    return is_of_routes(table) ? "route" : "key";
}

static struct entry *find(const struct entry_table *table, const char *key)
{
    return INDEX_FIND(&table->by_key, key, struct entry, key);
}

static struct entry *find_or_add(struct entry_table *table, const char *key)
{
    struct entry *entry = find(table, key);
    if (entry != NULL)
        return entry;
    entry = calloc(1, sizeof *entry + strlen(key) + 1);
    if (entry == NULL)
        return NULL;
    memcpy(entry->key, key, strlen(key) + 1);
    if (!index_add(&table->by_key, entry->key)) {
        free(entry);
        return NULL;
    }
    entry->table = table;
    list_append(&table->entries, &entry->in_table, entry);
    return entry;
}

static void table_free_if_unused(struct entry *entry)
{
    if (entry->value != NULL || entry->waiters.count > 0)
        return;
    index_remove(&entry->table->by_key, entry->key);
    list_remove(&entry->in_table);
    free(entry);
}

const struct entry *table_get(const struct entry_table *table, const char *key)
{
    const struct entry *entry = find(table, key);
    return entry != NULL && entry->value != NULL ? entry : NULL;
}

muster_status table_check_key(const struct entry_table *table, const char *key, muster_error *error)
{
    const char *field = is_of_routes(table) ? "name" : "key";
    if (key[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is missing", field);
    return text_check_name(field, key, LIMIT_KEY_BYTES, error);
}

static size_t weight_of(const char *key, size_t size)
{
    return sizeof(struct entry) + strlen(key) + size;
}

/* Takes the value out of the entry. Returns it for the caller to free, or NULL. */
static uint8_t *unset(struct entry *entry)
{
    uint8_t *value = entry->value;
    if (value == NULL)
        return NULL;
    const size_t weight = weight_of(entry->key, entry->size);
    entry->table->count--;
    entry->table->bytes -= weight;
    retention_refund(entry->table->run, weight + 2 * OVERHEAD_BYTES);
    list_remove(&entry->in_owner);
    entry->value = NULL;
    return value;
}

static muster_status check_room(const struct entry_table *table, const char *key, size_t size,
                                muster_error *error)
{
    const struct entry *old = table_get(table, key);
    if (size > LIMIT_VALUE_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the value of key \"%.200s\" would be %zu bytes long; the limit is %d",
                         key, size, LIMIT_VALUE_BYTES);
    if (table->count + (old == NULL) > LIMIT_TABLE_ENTRIES ||
        table->bytes - (old != NULL ? weight_of(key, old->size) : 0) + weight_of(key, size) >
            LIMIT_TABLE_BYTES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "job \"%s\" is at its limit of %d %ss, or of %ld MiB in them",
                         table->run->job->name, LIMIT_TABLE_ENTRIES, noun_of(table),
                         LIMIT_TABLE_BYTES / MIB);
    return MUSTER_OK;
}

/* Returns the two parts joined, or NULL if memory ran out. An append reuses the old value's memory,
 * so that repeated appends do not each copy all of it. */
static uint8_t *join(struct entry *old, struct value_parts parts)
{
    const bool appends = old->value != NULL && old->value == parts.first.data;
    uint8_t *value = realloc(appends ? old->value : NULL, parts.first.size + parts.second.size + 1);
    if (value == NULL)
        return NULL;
    if (appends)
        old->value = value;
    else if (parts.first.size > 0)
        memcpy(value, parts.first.data, parts.first.size);
    if (parts.second.size > 0)
        memcpy(value + parts.first.size, parts.second.data, parts.second.size);
    value[parts.first.size + parts.second.size] = '\0';
    return value;
}

muster_status table_put(struct entry_table *table, const char *key, struct value_parts value,
                        struct node *owner, muster_error *error)
{
    const size_t size = value.first.size + value.second.size;
    const muster_status status = check_room(table, key, size, error);
    if (status != MUSTER_OK)
        return status;
    struct entry *entry = find_or_add(table, key);
    uint8_t *copy = entry != NULL ? join(entry, value) : NULL;
    if (copy == NULL) {
        if (entry != NULL)
            table_free_if_unused(entry);
        return error_no_memory(error);
    }
    uint8_t *old = unset(entry);
    if (old != copy)
        free(old);
    entry->value = copy;
    entry->size = size;
    entry->owner = owner;
    if (owner != NULL)
        list_append(&owner->routes, &entry->in_owner, entry);
    table->count++;
    table->bytes += weight_of(key, size);
    retention_charge(table->run, weight_of(key, size) + 2 * OVERHEAD_BYTES);
    record_change(table->run, kind_of(table), entry);

    const struct scheduler_effects *effects = &table->run->scheduler->effects;
    LIST_EACH (struct waiter, waiter, &entry->waiters, in_queue) {
        effects->found(effects->context, waiter->caller, entry);
        scheduler_withdraw(waiter);
    }
    return MUSTER_OK;
}

void table_delete(struct entry_table *table, const char *key)
{
    struct entry *entry = find(table, key);
    if (entry == NULL || entry->value == NULL)
        return;
    record_drop(table->run, kind_of(table), entry);
    free(unset(entry));
    table_free_if_unused(entry);
}

void table_clear(struct entry_table *table)
{
    LIST_EACH (struct entry, entry, &table->entries, in_table)
        table_delete(table, entry->key);
}

static void on_withdrawn(struct waiter *waiter)
{
    table_free_if_unused(waiter->entry);
}

static void on_overdue(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "%s \"%.200s\" did not appear in %s", noun_of(waiter->entry->table),
                waiter->entry->key, text_duration(waiter->timeout_ms).text);
    waiter_refuse(waiter, &error);
}

muster_status table_await(struct entry_table *table, const struct requester *requester,
                          const char *key, int64_t timeout_ms, void *caller, struct waiter **out,
                          muster_error *error)
{
    const struct scheduler_effects *effects = &table->run->scheduler->effects;
    *out = NULL;
    muster_status status = table_check_key(table, key, error);
    if (status != MUSTER_OK)
        return status;
    if (table_get(table, key) != NULL) {
        effects->found(effects->context, caller, table_get(table, key));
        return MUSTER_OK;
    }
    if (timeout_ms == 0)
        return error_set(error, MUSTER_NOT_FOUND, "job \"%s\" has no %s \"%.200s\"",
                         table->run->job->name, noun_of(table), key);

    status = run_check_live(table->run, error);
    if (status == MUSTER_OK && requester->node != NULL)
        status = node_check_present(requester->node, error);
    if (status == MUSTER_OK)
        status =
            waiter_new(table->run, requester->node, caller, timeout_ms, on_overdue, out, error);
    if (status != MUSTER_OK)
        return status;
    (*out)->entry = find_or_add(table, key);
    if ((*out)->entry == NULL) {
        scheduler_withdraw(*out);
        *out = NULL;
        return error_no_memory(error);
    }
    (*out)->on_withdrawn = on_withdrawn;
    list_append(&(*out)->entry->waiters, &(*out)->in_queue, *out);
    return MUSTER_OK;
}

size_t table_list(const struct entry_table *table, const char *prefix, const char *after,
                  const struct entry **entries, size_t capacity, const char **next)
{
    size_t count = 0;
    *next = "";
    for (size_t seen = 0;; seen++) {
        const struct entry *entry = INDEX_NEXT(&table->by_key, prefix, after, struct entry, key);
        if (entry == NULL)
            return count;
        if (seen == capacity) {
            *next = after;
            return count;
        }
        if (entry->value != NULL)
            entries[count++] = entry;
        after = entry->key;
    }
}
