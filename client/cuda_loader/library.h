/* Loads a shared library's functions into a struct of pointers. The library is never unloaded,
 * since those that we load leave threads behind. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"

struct symbol {
    const char *name;
    size_t offset;
};

/* Stores each symbol's address at its offset in `table`. A failure gives
 * MUSTER_FAILED_PRECONDITION, with the dynamic loader's own message. */
muster_status library_load(const char *path, const struct symbol *symbols, size_t count,
                           void *table, muster_error *error);
