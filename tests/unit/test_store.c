/* The state file: its migrations, its side of the store's contract, and what the simulation is too
 * small to reach. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/store/records.h"
#include "server/scheduler/store/sqlite_file.h"
#include "server/scheduler/store/sqlite_store.h"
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

/* Opens the file as that version, and returns the number that it holds, or -1. */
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
    sqlite_file_fini(&file);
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
    static const char *const keys[] = {"b", "a\tx", "a b", "a", "ab", "b"};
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

static void stage(void *store, const struct record *record)
{
    REQUIRE(records_stage(store, record, NULL) == MUSTER_OK);
}

static void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    REQUIRE(random_fill(bytes, size));
}

static void check_ranks_after_loading(struct store *store, const struct run *live)
{
    struct scheduler *twin = scheduler_new(&(struct scheduler_effects){0});
    struct run *run;
    REQUIRE(twin != NULL && store->commit(store, NULL) == MUSTER_OK &&
            records_load(store, twin, NULL) == MUSTER_OK &&
            scheduler_find_run(twin, &(struct identity){0}, "j", "", &run, NULL) == MUSTER_OK);
    REQUIRE(run->rank_tables[ROLE_WORKER].size == live->rank_tables[ROLE_WORKER].size);
    for (int32_t rank = 0; rank < run->rank_tables[ROLE_WORKER].size; rank++)
        CHECK_TEXT(run->rank_tables[ROLE_WORKER].by_rank[rank]->id,
                   live->rank_tables[ROLE_WORKER].by_rank[rank]->id);
    scheduler_free(twin);
}

static void ranks_come_back_after_any_number_of_closings(void)
{
    enum {
        NODES = 2 * LIMIT_CLOSINGS + 20
    };
    struct store *store;
    REQUIRE(sqlite_store_new(begin().text, NULL, &store, &error) == MUSTER_OK);
    struct scheduler *scheduler = scheduler_new(&(struct scheduler_effects){store, fill, stage});
    struct node *node;
    for (int i = 0; i < NODES; i++) {
        const struct registration request = {&(struct identity){IDENTITY_UNCHECKED},
                                             "j",
                                             "",
                                             "",
                                             "",
                                             .settings = {NODES, 0, POLICY_SHRINK},
                                             .locality = "",
                                             "",
                                             "",
                                             .version = "",
                                             .launcher_id = ""};
        REQUIRE(scheduler != NULL &&
                scheduler_register(scheduler, &request, &node, &error) == MUSTER_OK);
    }
    struct run *run = node->run;
    const struct rank_table *workers = &run->rank_tables[ROLE_WORKER];
    for (uint64_t seed = 0; workers->size > 1;) {
        const struct node *victim = workers->by_rank[unit_random(&seed, (uint32_t)workers->size)];
        CHECK_NUMBER(scheduler_evict(run, victim->id, "", &error), MUSTER_OK);
        check_ranks_after_loading(store, run);
    }
    scheduler_free(scheduler);
    store->free(store);
    file_remove_tree(directory);
}

UNIT_MAIN(CASE(ranks_come_back_after_any_number_of_closings),
          CASE(a_migration_keeps_a_copy_of_the_old_file),
          CASE(a_migration_that_fails_changes_nothing_and_replaces_no_copy),
          CASE(a_drop_takes_what_belongs_to_a_key_and_only_commits_last))
