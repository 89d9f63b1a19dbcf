/* The state file's migrations, and the SQLite store's side of the store's contract. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "server/store/sqlite_file.h"
#include "server/store/sqlite_store.h"
#include "tests/support/unit.h"

static const char *const steps[] = {"CREATE TABLE t (a); INSERT INTO t VALUES (7)",
                                    "UPDATE t SET a = a * 6", "UPDATE t SET a = 0; NO SUCH SQL"};
static char directory[] = "/tmp/muster-store-XXXXXX";
static muster_error error;

static struct path begin(void)
{
    memset(strrchr(directory, '-') + 1, 'X', 6);
    REQUIRE(mkdtemp(directory) != NULL);
    return path_join(directory, "it's.db");
}

/* The number in the file, once it has been opened as that version; or -1. */
static int open_as(const char *path, int version)
{
    struct sqlite_file file;
    sqlite3_stmt *statement = NULL;
    const bool is_open =
        sqlite_file_init(&file, path, &(struct schema){steps, version}, &error) == MUSTER_OK &&
        sqlite3_prepare_v2(file.database, "SELECT a FROM t", -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW;
    const int number = is_open ? sqlite3_column_int(statement, 0) : -1;
    sqlite3_finalize(statement);
    sqlite_file_fini(&file, is_open);
    return number;
}

static void a_migration_keeps_a_copy_of_the_old_file(void)
{
    const struct path path = begin();
    const struct path copy = path_join(directory, "it's.db.v1");
    struct stat about;
    CHECK_NUMBER(open_as(path.text, 1), 7);
    CHECK_NUMBER(open_as(path.text, 2), 42);
    CHECK_NUMBER(open_as(path.text, 2), 42);
    CHECK(stat(copy.text, &about) == 0 && (about.st_mode & 0777) == 0600);
    CHECK_NUMBER(open_as(copy.text, 1), 7);
    CHECK_NUMBER(open_as(path.text, 1), -1);
    CHECK_CONTAINS(error.message, "format version 2, from a newer release");
    file_remove_tree(directory);
}

static void a_migration_that_fails_changes_nothing_and_replaces_no_copy(void)
{
    const struct path path = begin();
    CHECK_NUMBER(open_as(path.text, 1), 7);
    CHECK_NUMBER(open_as(path.text, 3), -1);
    CHECK_CONTAINS(error.message, "migrate from format version 1");
    CHECK_NUMBER(open_as(path.text, 1), 7);
    CHECK_NUMBER(open_as(path.text, 2), 42);
    CHECK_NUMBER(open_as(path_join(directory, "it's.db.v1").text, 1), 7);
    CHECK_NUMBER(open_as(path_join(directory, "it's.db.v1.1").text, 1), 7);
    file_remove_tree(directory);
}

static muster_status gather(void *text, const char *key, const uint8_t *value, size_t size,
                            muster_error *failure UNUSED)
{
    text_append(text, 200, "%s=%.*s ", key, (int)size, (const char *)value);
    return MUSTER_OK;
}

static void a_drop_takes_what_belongs_to_a_key_and_only_commits_last(void)
{
    static const char *const keys[] = {"b", "a" STORE_SEPARATOR "x", "a b", "a", "ab", "b"};
    const struct path path = begin();
    struct store *store;
    char found[200] = "";
    REQUIRE(sqlite_store_new(path.text, NULL, &store, &error) == MUSTER_OK);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        store->put(store, keys[i], (const uint8_t *)"012345" + i, 1);
    store->drop(store, "a");
    CHECK_NUMBER(store->commit(store, &error), MUSTER_OK);
    store->drop(store, "b");
    store->free(store);

    REQUIRE(sqlite_store_new(path.text, NULL, &store, &error) == MUSTER_OK);
    CHECK_NUMBER(store->load(store, gather, found, &error), MUSTER_OK);
    CHECK_TEXT(found, "a b=2 ab=4 b=5 ");
    store->free(store);
    file_remove_tree(directory);
}

UNIT_MAIN(CASE(a_migration_keeps_a_copy_of_the_old_file),
          CASE(a_migration_that_fails_changes_nothing_and_replaces_no_copy),
          CASE(a_drop_takes_what_belongs_to_a_key_and_only_commits_last))
