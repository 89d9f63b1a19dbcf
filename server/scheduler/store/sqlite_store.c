#include "server/scheduler/store/sqlite_store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/base/hash.h"
#include "common/base/limits.h"
#include "server/scheduler/store/sqlite_file.h"

/* The SQL that migrates each format to the next. A change to layouts.c or records.c that an older
 * release would misread needs a step here too, even an empty one. The `checksum` column exists
 * because SQLite checks the structure of its pages but not their contents. */
static const char *const steps[] = {
    "CREATE TABLE records (key TEXT NOT NULL UNIQUE, checksum INTEGER NOT NULL, value BLOB NOT "
    "NULL)",
};

enum statement {
    STATEMENT_BEGIN,
    STATEMENT_COMMIT,
    STATEMENT_PUT,
    STATEMENT_DROP,
    STATEMENT_LOAD,
    STATEMENT_COUNT
};

static const char upsert[] = "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE "
                             "SET checksum = ?2, value = ?3";

static const char *const statement_texts[STATEMENT_COUNT] = {
    [STATEMENT_BEGIN] = "BEGIN",
    [STATEMENT_COMMIT] = "COMMIT",
    [STATEMENT_PUT] = upsert,
    /* char(10) follows STORE_SEPARATOR, so the range is the key and all that belongs to it. */
    [STATEMENT_DROP] = "DELETE FROM records WHERE key >= ?1 AND key < ?1 || char(10)",
    [STATEMENT_LOAD] = "SELECT key, checksum, value FROM records ORDER BY key",
};

struct sqlite_store {
    struct store store;
    struct sqlite_file file;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    bool is_staging;
    muster_error failure;
};

static struct sqlite_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct sqlite_store, store);
}

static int64_t checksum_of(const char *key, const uint8_t *value, size_t size)
{
    return (int64_t)hash_bytes(hash_bytes(HASH_START, key, strlen(key) + 1), value, size);
}

static void execute(struct sqlite_store *self, enum statement which)
{
    sqlite3_stmt *statement = self->statements[which];
    if (self->failure.status == MUSTER_OK && sqlite3_step(statement) != SQLITE_DONE) {
        sqlite_file_explain(&self->file, &self->failure);
        error_prepend(&self->failure, "write to state %s", self->file.path.text);
    }
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
}

static void stage(struct sqlite_store *self, enum statement which, const char *key)
{
    if (!self->is_staging)
        execute(self, STATEMENT_BEGIN);
    self->is_staging = true;
    sqlite3_bind_text(self->statements[which], 1, key, -1, SQLITE_STATIC);
    execute(self, which);
}

static void put(struct store *store, const char *key, const uint8_t *value, size_t size)
{
    sqlite3_stmt *statement = self_of(store)->statements[STATEMENT_PUT];
    sqlite3_bind_int64(statement, 2, checksum_of(key, value, size));
    sqlite3_bind_blob64(statement, 3, value, size, SQLITE_STATIC);
    stage(self_of(store), STATEMENT_PUT, key);
}

static void drop(struct store *store, const char *key)
{
    stage(self_of(store), STATEMENT_DROP, key);
}

static muster_status commit(struct store *store, muster_error *error)
{
    struct sqlite_store *self = self_of(store);
    if (self->is_staging)
        execute(self, STATEMENT_COMMIT);
    self->is_staging = false;
    return self->failure.status == MUSTER_OK ? MUSTER_OK : error_copy(error, &self->failure);
}

static muster_status check_room(struct store *store, muster_error *error)
{
    struct statvfs disk;
    if (fstatvfs(self_of(store)->file.lock, &disk) != 0)
        return MUSTER_OK;
    const uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    const uint64_t reserve_bytes =
        MIN((uint64_t)disk.f_blocks * disk.f_frsize / 4, LIMIT_DISK_RESERVE_BYTES);
    if (free_bytes >= reserve_bytes)
        return MUSTER_OK;
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                     "the scheduler's disk is full: the %llu KiB that are left are kept for the "
                     "jobs that are running",
                     (unsigned long long)(free_bytes / KIB));
}

static muster_status load(struct store *store, store_visitor *visit, void *context,
                          muster_error *error)
{
    struct sqlite_store *self = self_of(store);
    sqlite3_stmt *rows = self->statements[STATEMENT_LOAD];
    muster_status status = MUSTER_OK;
    for (int result; status == MUSTER_OK && (result = sqlite3_step(rows)) != SQLITE_DONE;) {
        if (result != SQLITE_ROW) {
            status = sqlite_file_explain(&self->file, error);
            break;
        }
        const char *key = (const char *)sqlite3_column_text(rows, 0);
        const uint8_t *value = sqlite3_column_blob(rows, 2);
        const size_t size = (size_t)sqlite3_column_bytes(rows, 2);
        if (key == NULL || value == NULL ||
            checksum_of(key, value, size) != sqlite3_column_int64(rows, 1))
            status = error_set(error, MUSTER_DATA_LOSS,
                               "the state is corrupt: record \"%.200s\" fails its checksum",
                               key != NULL ? key : "");
        else
            status = visit(context, key, value, size, error);
    }
    sqlite3_reset(rows);
    return status;
}

static void store_free(struct store *store)
{
    struct sqlite_store *self = self_of(store);
    for (enum statement which = 0; which < STATEMENT_COUNT; which++)
        sqlite3_finalize(self->statements[which]);
    sqlite_file_fini(&self->file);
    free(self);
}

muster_status sqlite_store_new(const char *path, struct log *log, struct store **out,
                               muster_error *error)
{
    static const struct schema schema = {steps, COUNT_OF(steps)};
    struct sqlite_store *self = calloc(1, sizeof *self);
    if (self == NULL)
        return error_no_memory(error);
    self->store = (struct store){
        .put = put,
        .drop = drop,
        .commit = commit,
        .check_room = check_room,
        .load = load,
        .free = store_free,
    };

    muster_status status = sqlite_file_init(&self->file, path, &schema, error);
    for (enum statement which = 0; status == MUSTER_OK && which < STATEMENT_COUNT; which++) {
        if (sqlite3_prepare_v2(self->file.database, statement_texts[which], -1,
                               &self->statements[which], NULL) != SQLITE_OK)
            status = sqlite_file_explain(&self->file, error);
    }
    if (status != MUSTER_OK) {
        store_free(&self->store);
        return status;
    }
    if (self->file.backup.text[0] != '\0')
        log_write(log, LOG_LEVEL_WARNING, "migrated %s to format version %d; the old file is %s",
                  path, schema.version, self->file.backup.text);
    *out = &self->store;
    return MUSTER_OK;
}
