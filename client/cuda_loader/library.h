/* Loading a shared library's functions into a struct of pointers. It is never unloaded, since the
 * ones that we load leave threads behind. */
#pragma once

#include <stddef.h>

#include "common/base/error.h"

struct symbol {
    const char *name;
    size_t offset;
};

/* Gives MUSTER_FAILED_PRECONDITION, with the loader's own words. */
muster_status library_load(const char *path, const struct symbol *symbols, size_t count,
                           void *table, muster_error *error);
