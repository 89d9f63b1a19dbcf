/* Aligned columns on standard output. Cells are escaped, whatever is in them. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/macros.h"

enum {
    TABLE_COLUMNS = 12
};

struct table {
    size_t columns;
    size_t widths[TABLE_COLUMNS];
    size_t cell_count;
    struct buffer cells; /* The cells one after another, each with its terminator. */
};

/* The headings end in NULL. */
void table_init(struct table *table, const char *const *headings);

/* Adds the next cell, row by row. An empty cell shows as "-". */
PRINTF_LIKE(2) void table_add(struct table *table, const char *format, ...);

/* Prints the table, and frees it. */
void table_print(struct table *table);
