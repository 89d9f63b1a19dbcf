/* A slice is one shard's part of a tensor or a table. It consists of rows, each of which holds its
 * weights and then the optimiser's state. A slice of a dense tensor is a single row, with the id
 * 0. */
#pragma once

#include "common/base/list.h"
#include "server/parameters/core/budget.h"
#include "server/parameters/core/optimizer.h"

struct slice_row {
    uint64_t id;
    struct row_gradient *gradients; /* The row's gradients, while a step is being applied. */
};

struct slice {
    struct table_definition definition;
    struct list_entry in_shard;
    struct memory_budget *budget;
    uint32_t shard;
    size_t width;      /* How many weights a row has. */
    size_t row_floats; /* The weights and the optimiser's state of one row. */
    /* The slice records rows that were set, and is no part of the model. */
    bool has_only_weights;
    uint32_t peak; /* No weight or moment has a larger magnitude; see optimizer.h. */
    uint64_t updates;
    /* The ticket of the claim under which the slice was filled, if that was in this layout. */
    uint64_t ticket;

    size_t row_count;
    size_t row_capacity;
    size_t rows_before; /* The row count before the push that is being prepared. */
    struct budget_block rows;
    struct budget_block floats;
    /* Each uint32_t is a row's number plus one, or 0 if empty. */
    struct budget_block hash_table;

    bool is_due; /* `update` is being applied to the slice. */
    struct optimizer_update update;
};

#define NO_ROW SIZE_MAX

/* Returns a slice without rows, or NULL if memory ran out. The definition is copied. */
struct slice *slice_new(const Muster__V1__TableDefinition *definition, uint32_t shard,
                        struct memory_budget *budget);
void slice_free(struct slice *slice);

static inline bool slice_is_dense(const struct slice *slice)
{
    return slice->definition.message.width == 0;
}

/* Whether the slice has been trained, or has had rows made, since it was declared. */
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

/* Turns an empty slice into a record of rows that were set, which has no optimiser state. */
static inline void slice_omit_state(struct slice *slice)
{
    slice->has_only_weights = true;
    slice->row_floats = slice->width;
}

/* Keeps `peak` true. Call it for all floats that enter the slice other than through an update. */
void slice_raise_peak(struct slice *slice, const float *floats, size_t count);

/* Overwrites a row's weights, and leaves the optimiser's state. */
void slice_write(struct slice *slice, size_t number, const float *weights);

/* Makes room for that many rows in all. budget_block_grow explains `ignores_limit`. */
muster_status slice_reserve(struct slice *slice, size_t rows, bool ignores_limit,
                            muster_error *error);

/* Keeps only the first `rows` rows, and frees the room for more. */
void slice_truncate(struct slice *slice, size_t rows);

/* Adds a row with a new id, in room that has been reserved. The caller must set the returned
 * floats. */
float *slice_append(struct slice *slice, uint64_t id);

/* Returns the row's number, which never changes, or NO_ROW. */
size_t slice_find(const struct slice *slice, uint64_t id);

/* Like slice_find, but makes a missing row with its initial weights. That changes nothing that a
 * worker can read. */
muster_status slice_find_or_make(struct slice *slice, uint64_t id, bool ignores_limit,
                                 size_t *number, muster_error *error);

/* Copies a row's weights. A row that does not exist reads as its initial weights, and is not
 * made. */
void slice_read(const struct slice *slice, uint64_t id, float *weights);
