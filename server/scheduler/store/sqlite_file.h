/* Opening a state file: locking it, checking it, and migrating it to the present format. */
#pragma once

#include <sqlite3.h>

#include "common/base/file.h"

/* The formats of a file. steps[N] is the SQL that takes format N to N + 1, where format 0 is an
 * empty file. `version` is the present format. */
struct schema {
    const char *const *steps;
    int version;
};

struct sqlite_file {
    sqlite3 *database;
    int lock;
    struct path path;
    struct path backup; /* The copy made before a migration, or empty. */
};

/* Creates the file if there is none. A file that is refused is left as it was. Call
 * sqlite_file_fini even if this fails. */
muster_status sqlite_file_init(struct sqlite_file *file, const char *path,
                               const struct schema *schema, muster_error *error);

void sqlite_file_fini(struct sqlite_file *file);

/* Says what the database's last failure means to an operator. */
muster_status sqlite_file_explain(const struct sqlite_file *file, muster_error *error);
