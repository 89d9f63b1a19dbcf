#include "server/parameters/core/slice.h"

#include <string.h>

struct slice *slice_new(const Muster__V1__TableDefinition *definition, uint32_t shard,
                        struct memory_budget *budget)
{
    struct slice *slice = calloc(1, sizeof *slice);
    if (slice == NULL)
        return NULL;
    definition_init(&slice->definition, definition);
    slice->budget = budget;
    slice->shard = shard;
    slice->width = definition->width != 0
                       ? definition->width
                       : index_range_size(elements_of_shards(
                             definition->count, (struct index_range){shard, shard + 1}));
    slice->row_floats = slice->width * (1 + optimizer_slots(definition->optimizer));
    return slice;
}

void slice_free(struct slice *slice)
{
    if (slice == NULL)
        return;
    budget_block_fini(&slice->rows, slice->budget);
    budget_block_fini(&slice->floats, slice->budget);
    budget_block_fini(&slice->hash_table, slice->budget);
    free(slice);
}

/* Returns the hash table's entry for the id, or the empty entry where it would go. The table is a
 * power of two in size, and at most half full. */
static uint32_t *place_of(const struct slice *slice, uint64_t id)
{
    uint32_t *hash_table = slice->hash_table.memory;
    const size_t mask = slice->hash_table.bytes / sizeof *hash_table - 1;
    size_t at = parameter_mix(id) & mask;
    while (hash_table[at] != 0 && slice_row(slice, hash_table[at] - 1)->id != id)
        at = (at + 1) & mask;
    return &hash_table[at];
}

static size_t table_bytes_for(size_t rows)
{
    size_t bytes = 2 * sizeof(uint32_t);
    while (bytes < 2 * rows * sizeof(uint32_t))
        bytes *= 2;
    return bytes;
}

static void rehash(struct slice *slice)
{
    memset(slice->hash_table.memory, 0, slice->hash_table.bytes);
    for (size_t i = 0; i < slice->row_count; i++)
        *place_of(slice, slice_row(slice, i)->id) = (uint32_t)i + 1;
}

muster_status slice_reserve(struct slice *slice, size_t rows, bool ignores_limit,
                            muster_error *error)
{
    if (rows <= slice->row_capacity)
        return MUSTER_OK;
    if (rows > LIMIT_SHARD_ROWS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED, "a shard has the limit of %llu rows",
                         LIMIT_SHARD_ROWS);
    const size_t table_bytes = table_bytes_for(rows);
    const bool is_rehashed = table_bytes > slice->hash_table.bytes;

    muster_status status =
        budget_block_grow(&slice->floats, rows * slice->row_floats * sizeof(float), slice->budget,
                          ignores_limit, error);
    if (status == MUSTER_OK)
        status = budget_block_grow(&slice->rows, rows * sizeof(struct slice_row), slice->budget,
                                   ignores_limit, error);
    if (status == MUSTER_OK)
        status =
            budget_block_grow(&slice->hash_table, table_bytes, slice->budget, ignores_limit, error);
    if (status != MUSTER_OK)
        return status;
    slice->row_capacity = rows;
    if (is_rehashed)
        rehash(slice);
    return MUSTER_OK;
}

void slice_truncate(struct slice *slice, size_t rows)
{
    slice->row_count = slice->row_capacity = rows;
    budget_block_shrink(&slice->floats, rows * slice->row_floats * sizeof(float), slice->budget);
    budget_block_shrink(&slice->rows, rows * sizeof(struct slice_row), slice->budget);
    budget_block_shrink(&slice->hash_table, table_bytes_for(rows), slice->budget);
    if (slice->hash_table.memory != NULL)
        rehash(slice);
}

void slice_raise_peak(struct slice *slice, const float *floats, size_t count)
{
    const uint32_t peak = magnitude_of_largest(floats, count);
    slice->peak = MAX(slice->peak, peak);
}

void slice_write(struct slice *slice, size_t number, const float *weights)
{
    memcpy(slice_weights(slice, number), weights, slice->width * sizeof(float));
    slice_raise_peak(slice, weights, slice->width);
}

float *slice_append(struct slice *slice, uint64_t id)
{
    const size_t number = slice->row_count++;
    *slice_row(slice, number) = (struct slice_row){id};
    *place_of(slice, id) = (uint32_t)number + 1;
    return slice_weights(slice, number);
}

size_t slice_find(const struct slice *slice, uint64_t id)
{
    const uint32_t place = slice->row_count > 0 ? *place_of(slice, id) : 0;
    return place != 0 ? place - 1 : NO_ROW;
}

/* Generates a row's initial weights. Rows that were never written are in no checkpoint, so this
 * formula must never change. */
static void draw_row(const struct slice *slice, uint64_t id, float *weights)
{
    const Muster__V1__TableDefinition *table = &slice->definition.message;
    const uint64_t origin = parameter_mix(parameter_mix(table->seed) ^ id);
    const float scale = (float)table->init_scale;
    for (size_t i = 0; i < slice->width; i++) {
        const int32_t draw = (int32_t)(parameter_mix(origin + i) >> 40) - (1 << 23);
        weights[i] = scale != 0 ? scale * ((float)draw * 0x1p-23F) : 0;
    }
}

muster_status slice_find_or_make(struct slice *slice, uint64_t id, bool ignores_limit,
                                 size_t *number, muster_error *error)
{
    *number = slice_find(slice, id);
    if (*number != NO_ROW)
        return MUSTER_OK;
    const size_t count = slice->row_count;
    if (count == slice->row_capacity) {
        const size_t roomy = MIN(count + count / 4, LIMIT_SHARD_ROWS);
        const muster_status status =
            slice_reserve(slice, MAX(roomy, count + 1), ignores_limit, error);
        if (status != MUSTER_OK)
            return status;
    }
    float *weights = slice_append(slice, id);
    draw_row(slice, id, weights);
    slice_raise_peak(slice, weights, slice->width);
    memset(weights + slice->width, 0, (slice->row_floats - slice->width) * sizeof(float));
    *number = count;
    return MUSTER_OK;
}

void slice_read(const struct slice *slice, uint64_t id, float *weights)
{
    const size_t number = slice_find(slice, id);
    if (number != NO_ROW)
        memcpy(weights, slice_weights(slice, number), slice->width * sizeof(float));
    else
        draw_row(slice, id, weights);
}
