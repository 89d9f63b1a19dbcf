#include "server/scheduler/store/sqlite_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"

enum {
    APPLICATION_ID = 0x4D555354, /* "MUST" */
    MOST_BACKUPS = 100
};

muster_status sqlite_file_explain(const struct sqlite_file *file, muster_error *error)
{
    const int code = sqlite3_errcode(file->database) & 0xFF;
    const int os_errno = sqlite3_system_errno(file->database);
    const char *words = sqlite3_errmsg(file->database);
    if (code == SQLITE_FULL ||
        (code != SQLITE_CORRUPT && (os_errno == ENOSPC || os_errno == EDQUOT)))
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the disk is full; free some space and start the scheduler again, which "
                         "loses nothing that it has acknowledged");
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return error_set(error, MUSTER_DATA_LOSS, "it is corrupt, or no state file: %s", words);
    if (code == SQLITE_BUSY)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "another program is using it");
    return error_system(error, MUSTER_INTERNAL,
                        code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? os_errno : 0, "%s",
                        words);
}

static muster_status run(const struct sqlite_file *file, const char *sql, muster_error *error)
{
    return sqlite3_exec(file->database, sql, NULL, NULL, NULL) == SQLITE_OK
               ? MUSTER_OK
               : sqlite_file_explain(file, error);
}

struct answer {
    int64_t number;
    char text[200];
};

static muster_status ask(const struct sqlite_file *file, const char *sql, struct answer *out,
                         muster_error *error)
{
    sqlite3_stmt *statement = NULL;
    *out = (struct answer){0};
    const bool has_row =
        sqlite3_prepare_v2(file->database, sql, -1, &statement, NULL) == SQLITE_OK &&
        sqlite3_step(statement) == SQLITE_ROW;
    const muster_status status = has_row ? MUSTER_OK : sqlite_file_explain(file, error);
    if (has_row && sqlite3_column_text(statement, 0) != NULL) {
        out->number = sqlite3_column_int64(statement, 0);
        TEXT_COPY(out->text, (const char *)sqlite3_column_text(statement, 0));
    }
    sqlite3_finalize(statement);
    return status;
}

/* Opens and locks the file. It holds leases and keys, so only its owner may read it. SQLite gives
 * its journal the same mode. */
static muster_status take_lock(struct sqlite_file *file, muster_error *error)
{
    struct stat about;
    file->lock = open(file->path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    if (file->lock < 0 || fstat(file->lock, &about) != 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "open it");
    if (!S_ISREG(about.st_mode))
        return error_set(error, MUSTER_FAILED_PRECONDITION, "it is not a regular file");
    /* SQLite takes a file of one byte for an empty one, and would write over it. */
    if (about.st_size == 1)
        return error_set(error, MUSTER_DATA_LOSS, "it is corrupt, or no state file");
    if (about.st_size == 0)
        fchmod(file->lock, 0600);
    /* On NFS and SMB, flock locks all of the file's bytes, which would shut out SQLite's own locks.
     * So this locks one byte, the first after those that SQLite locks, in a page that it never
     * reads or writes. */
    const struct flock byte = {.l_type = F_WRLCK, .l_start = 0x40000200, .l_len = 1};
    if (fcntl(file->lock, F_OFD_SETLK, &byte) == 0)
        return MUSTER_OK;
    return errno == EAGAIN || errno == EACCES
               ? error_set(error, MUSTER_FAILED_PRECONDITION,
                           "another scheduler is using it; each needs a file of its own")
               : error_system(error, MUSTER_FAILED_PRECONDITION, errno, "lock it");
}

/* A commit ends by clearing the journal. If the last scheduler stopped before that was synced, we
 * would show and acknowledge a commit that a power cut could still undo. The directory is synced
 * here because SQLite ignores a failure to do so. */
static muster_status sync_earlier_writes(const struct sqlite_file *file, muster_error *error)
{
    struct path journal = {""};
    text_append(journal.text, sizeof journal.text, "%s-journal",
                sqlite3_db_filename(file->database, "main"));
    const int fd = open(journal.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const int failure = fd < 0 || fsync(fd) != 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (failure != 0 && failure != ENOENT)
        return error_system(error, MUSTER_INTERNAL, failure, "sync %s", journal.text);
    return file_sync_name(journal.text, error);
}

static muster_status read_version(const struct sqlite_file *file, const struct schema *schema,
                                  int *out, muster_error *error)
{
    struct answer application;
    struct answer version;
    struct answer tables;
    struct answer check;
    muster_status status = ask(file, "PRAGMA application_id", &application, error);
    if (status == MUSTER_OK)
        status = ask(file, "PRAGMA user_version", &version, error);
    if (status == MUSTER_OK)
        status = ask(file, "SELECT count(*) FROM sqlite_master", &tables, error);
    if (status != MUSTER_OK)
        return status;

    const bool is_empty = application.number == 0 && version.number == 0 && tables.number == 0;
    if (!is_empty && (application.number != APPLICATION_ID || version.number < 1))
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "it is another program's database, not a scheduler's state");
    if (version.number > schema->version)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "it has format version %d, from a newer release; release %s reads up to "
                         "version %d",
                         (int)version.number, MUSTER_VERSION_TEXT, schema->version);
    status = ask(file, "PRAGMA integrity_check(1)", &check, error);
    if (status == MUSTER_OK && strcmp(check.text, "ok") != 0)
        return error_set(error, MUSTER_DATA_LOSS, "it is corrupt: %s", check.text);
    *out = (int)version.number;
    return status;
}

/* Copies the file before a migration. An earlier copy is never replaced. */
static muster_status keep_copy(struct sqlite_file *file, int version, muster_error *error)
{
    struct path copy;
    int fd = -1;
    for (int attempt = 0; fd < 0; attempt++) {
        copy = file->path;
        text_append(copy.text, sizeof copy.text, attempt == 0 ? ".v%d" : ".v%d.%d", version,
                    attempt);
        fd = open(copy.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 && (errno != EEXIST || attempt == MOST_BACKUPS))
            return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create %s", copy.text);
    }
    char *sql = sqlite3_mprintf("VACUUM INTO %Q", copy.text);
    muster_status status = sql != NULL ? run(file, sql, error) : error_no_memory(error);
    if (status == MUSTER_OK && fsync(fd) != 0)
        status = error_system(error, MUSTER_INTERNAL, errno, "flush it");
    sqlite3_free(sql);
    close(fd);
    if (status != MUSTER_OK) {
        unlink(copy.text);
        return error_wrap(error, status, "copy it to %s", copy.text);
    }
    file->backup = copy;
    return MUSTER_OK;
}

static muster_status migrate(struct sqlite_file *file, const struct schema *schema, int version,
                             muster_error *error)
{
    char stamp[96] = "";
    text_append(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                APPLICATION_ID, schema->version);
    muster_status status = version > 0 ? keep_copy(file, version, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = run(file, "BEGIN", error);
    for (int step = version; status == MUSTER_OK && step < schema->version; step++)
        status = run(file, schema->steps[step], error);
    if (status == MUSTER_OK)
        status = run(file, stamp, error);
    return status == MUSTER_OK || version == 0
               ? status
               : error_wrap(error, status, "migrate from format version %d", version);
}

muster_status sqlite_file_init(struct sqlite_file *file, const char *path,
                               const struct schema *schema, muster_error *error)
{
    *file = (struct sqlite_file){.lock = -1};
    /* Prefix "./", because SQLite does not treat names such as ":memory:" as files. */
    text_append(file->path.text, sizeof file->path.text, "%s%s", path[0] == '/' ? "" : "./", path);
    muster_status status = take_lock(file, error);
    if (status != MUSTER_OK)
        return status;
    if (sqlite3_open_v2(file->path.text, &file->database,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return sqlite_file_explain(file, error);

    /* A write-ahead log would be faster, but its commits would vanish silently if it were damaged
     * or left behind in a copy. With a rollback journal, every commit is in the file itself. */
    int version = 0;
    status = sync_earlier_writes(file, error);
    if (status == MUSTER_OK)
        status = run(file, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA trusted_schema = OFF", error);
    if (status == MUSTER_OK)
        status = read_version(file, schema, &version, error);
    if (status == MUSTER_OK)
        status = run(file,
                     "PRAGMA journal_mode = DELETE; PRAGMA synchronous = FULL; "
                     "PRAGMA journal_size_limit = 1048576; PRAGMA temp_store = MEMORY",
                     error);
    return status == MUSTER_OK && version < schema->version ? migrate(file, schema, version, error)
                                                            : status;
}

void sqlite_file_fini(struct sqlite_file *file)
{
    sqlite3_close(file->database);
    /* The lock is closed last, because closing any descriptor of a file drops SQLite's locks on
     * it. */
    if (file->lock >= 0)
        close(file->lock);
}
