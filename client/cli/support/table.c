#include "client/cli/support/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

enum {
    CELL_BYTES = 640
};

static size_t width_of(const char *cell)
{
    size_t characters = 0;
    for (; *cell != '\0'; cell++)
        characters += (*cell & 0xC0) != 0x80;
    return characters;
}

void table_init(struct table *table, const char *const *headings)
{
    *table = (struct table){0};
    while (headings[table->columns] != NULL)
        table->columns++;
    for (size_t i = 0; i < table->columns; i++)
        table_add(table, "%s", headings[i]);
}

void table_add(struct table *table, const char *format, ...)
{
    char draft[CELL_BYTES];
    char cell[CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_escape(cell, sizeof cell, draft[0] != '\0' ? draft : "-");
    if (!buffer_append(&table->cells, cell, strlen(cell) + 1))
        return;
    size_t *width = &table->widths[table->cell_count++ % table->columns];
    *width = MAX(*width, width_of(cell));
}

void table_print(struct table *table)
{
    const char *cell = (const char *)buffer_data(&table->cells);
    for (size_t i = 0; i < table->cell_count; i++, cell += strlen(cell) + 1) {
        const size_t column = i % table->columns;
        if (column + 1 == table->columns)
            printf("%s\n", cell);
        else
            printf("%s%*s", cell, (int)(table->widths[column] - width_of(cell) + 2), "");
    }
    buffer_fini(&table->cells);
}
