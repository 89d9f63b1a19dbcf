/* One shard's part of a tensor or a table: rows, each of which is its weights and then the
 * optimiser's state. Of a dense tensor it is a single row, with the id 0. */
#pragma once

#include "common/base/list.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/optimizer.h"

struct slice_row {
    uint64_t id;
    struct row_gradient *gradients; /* Its gradients, while a step is being applied. */
};

struct slice {
    struct table_definition definition;
    struct list_entry in_shard;
    struct memory_budget *budget;
    uint32_t shard;
    size_t width;
    size_t row_floats;
    bool has_only_weights; /* It is a record of rows that were set, and no part of the model. */
    uint32_t peak; /* No weight or moment is larger: a magnitude, as optimizer.h has them. */
    uint64_t updates;
    uint64_t ticket; /* Of the claim under which it was filled, if that was in this layout. */

    size_t row_count;
    size_t row_capacity;
    size_t rows_before; /* While a push is being prepared. */
    struct budget_block rows;
    struct budget_block floats;
    struct budget_block
        hash_table; /* A hash table of uint32_t: one more than a row's number, or 0. */

    bool is_due; /* These two hold while a step is being applied. */
    struct optimizer_update update;
};

#define NO_ROW SIZE_MAX

/* Without any row. NULL if memory ran out. */
struct slice *slice_new(const Muster__V1__TableDefinition *definition, uint32_t shard,
                        struct memory_budget *budget);
void slice_free(struct slice *slice);

static inline bool slice_is_dense(const struct slice *slice)
{
    return slice->definition.message.width == 0;
}

/* Whether it holds more than it was made with. */
static inline bool slice_is_used(const struct slice *slice)
{
    return slice->updates > 0 || (!slice_is_dense(slice) && slice->row_count > 0);
}

static inline struct slice_row *slice_row(const struct slice *slice, size_t number)
{
    return (struct slice_row *)slice->rows.memory + number;
}

static inline float *slice_weights(const struct slice *slice, size_t number)
{
    return (float *)slice->floats.memory + number * slice->row_floats;
}

/* For a slice without rows, which is to record rows that are set. */
static inline void slice_omit_state(struct slice *slice)
{
    slice->has_only_weights = true;
    slice->row_floats = slice->width;
}

/* Call it for all floats that enter the slice other than by an update. */
void slice_raise_peak(struct slice *slice, const float *floats, size_t count);

/* Overwrites a row's weights, and leaves the optimiser's state. */
void slice_write(struct slice *slice, size_t number, const float *weights);

/* Makes room for so many rows in all. */
muster_status slice_reserve(struct slice *slice, size_t rows, bool ignores_limit,
                            muster_error *error);

/* Keeps the first so many rows, and no room for more. */
void slice_truncate(struct slice *slice, size_t rows);

/* Adds a row that it does not have, in room that it has. The floats are the caller's to set. */
float *slice_append(struct slice *slice, uint64_t id);

/* A row's number, which never changes; or NO_ROW. */
size_t slice_find(const struct slice *slice, uint64_t id);

/* The same, but a missing row is made. That changes nothing that a worker can read. */
muster_status slice_find_or_make(struct slice *slice, uint64_t id, bool ignores_limit,
                                 size_t *number, muster_error *error);

void slice_read(const struct slice *slice, uint64_t id, float *weights);
