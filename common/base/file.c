#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"

static muster_status fail(muster_error *error, int failure, const char *verb, const char *path)
{
    muster_status status = MUSTER_FAILED_PRECONDITION;
    if (failure == ENOENT)
        status = MUSTER_NOT_FOUND;
    else if (failure == EEXIST)
        status = MUSTER_ALREADY_EXISTS;
    return error_system(error, status, failure, "%s %s", verb, path);
}

struct path path_join(const char *directory, const char *name)
{
    struct path path = {""};
    const size_t length = strlen(directory);
    const bool has_slash = length > 0 && directory[length - 1] == '/';
    if (!text_append(path.text, sizeof path.text, "%s%s%s", directory, has_slash ? "" : "/", name))
        memset(path.text + sizeof path.text - NAME_MAX - 2, '_', NAME_MAX + 1);
    return path;
}

static muster_status read_rest(int fd, const char *path, size_t limit_bytes,
                               struct buffer *contents, muster_error *error)
{
    enum {
        STEP_BYTES = 4096
    };
    for (size_t total = 0; total <= limit_bytes;) {
        uint8_t *room = buffer_reserve(contents, STEP_BYTES);
        if (room == NULL)
            return error_no_memory(error);
        const ssize_t got = read(fd, room, STEP_BYTES);
        if (got < 0)
            return fail(error, errno, "read", path);
        if (got == 0) {
            *room = '\0';
            return MUSTER_OK;
        }
        buffer_commit(contents, (size_t)got);
        total += (size_t)got;
    }
    return error_set(error, MUSTER_RESOURCE_EXHAUSTED, "%s is larger than the limit of %zu bytes",
                     path, limit_bytes);
}

muster_status file_read(const char *path, size_t limit_bytes, struct buffer *contents,
                        muster_error *error)
{
    /* Non-blocking, so that a FIFO in the file's place cannot hang the open. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail(error, errno, "read", path);

    struct stat about;
    const muster_status status =
        fstat(fd, &about) == 0 && S_ISREG(about.st_mode)
            ? read_rest(fd, path, limit_bytes, contents, error)
            : error_set(error, MUSTER_INVALID_ARGUMENT, "%s is not a regular file", path);
    close(fd);
    return status;
}

int file_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t wrote = write(fd, (const char *)bytes + done, size - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static struct path parent_of(const char *path)
{
    struct path copy;
    struct path parent;
    TEXT_COPY(copy.text, path);
    TEXT_COPY(parent.text, dirname(copy.text));
    return parent;
}

/* Two cases count as success: a directory that we may not read, which cannot be synced, and a file
 * system that never syncs directories. */
muster_status file_sync_name(const char *path, muster_error *error)
{
    const int directory = open(parent_of(path).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return errno == EACCES ? MUSTER_OK : fail(error, errno, "open the directory of", path);
    const int failure = fsync(directory) == 0 || errno == EINVAL || errno == EROFS ? 0 : errno;
    close(directory);
    return failure == 0 ? MUSTER_OK : fail(error, failure, "write", path);
}

/* The last step of both file_commit and file_replace. The file's contents must be synced
 * already. */
static muster_status rename_durably(const char *from, const char *to, muster_error *error)
{
    return rename(from, to) == 0 ? file_sync_name(to, error) : fail(error, errno, "write", to);
}

muster_status file_commit(int fd, const char *from, const char *to, muster_error *error)
{
    return fsync(fd) == 0 ? rename_durably(from, to, error) : fail(error, errno, "write", to);
}

/* Writes `file` at `path`, which is new. The caller removes it if a later step fails. */
static muster_status create(const char *path, const struct replacement *file, bool is_durable,
                            muster_error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->mode);
    if (fd < 0)
        return fail(error, errno, "create", file->path.text);

    struct stat old;
    int failure = file_write_all(fd, file->bytes, file->size);
    /* Keep the old file's owner. Only root may change an owner, so a refusal is not a failure. */
    if (failure == 0 && stat(file->path.text, &old) == 0 &&
        fchown(fd, old.st_uid, old.st_gid) != 0 && errno == EIO)
        failure = errno;
    if (failure == 0 && is_durable && fsync(fd) != 0)
        failure = errno;
    if (close(fd) != 0 && failure == 0)
        failure = errno;
    if (failure == 0)
        return MUSTER_OK;
    unlink(path);
    return fail(error, failure, "write", file->path.text);
}

muster_status file_create_temporary(const char *path, mode_t mode, const void *bytes, size_t size,
                                    muster_error *error)
{
    struct replacement file = {.mode = mode, .bytes = bytes, .size = size};
    TEXT_COPY(file.path.text, path);
    return create(path, &file, false, error);
}

/* A file is first written as a hidden draft. The draft's name has a random tag, so that one left by
 * a crash never blocks a later write. */
struct draft_tag {
    char text[17];
};

static muster_status choose_tag(struct draft_tag *out, muster_error *error)
{
    return random_hex(out->text, sizeof out->text - 1)
               ? MUSTER_OK
               : error_set(error, MUSTER_INTERNAL, "the system gives no random numbers");
}

static struct path draft_of(const char *path, const struct draft_tag *tag, size_t index)
{
    char name[64] = "";
    text_append(name, sizeof name, ".%s.%zu.new", tag->text, index);
    return path_join(parent_of(path).text, name);
}

/* Renames without replacing. If the file system lacks RENAME_NOREPLACE, as NFS does, an empty file
 * is created first to claim the name. */
static muster_status rename_to_new(const char *from, const char *to, muster_error *error)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) != 0) {
        if (errno != EINVAL && errno != ENOSYS)
            return fail(error, errno, "create", to);
        const muster_status claimed = file_create_temporary(to, 0600, "", 0, error);
        if (claimed != MUSTER_OK)
            return claimed;
        if (rename(from, to) != 0) {
            const int failure = errno;
            unlink(to);
            return fail(error, failure, "create", to);
        }
    }
    const muster_status status = file_sync_name(to, error);
    if (status != MUSTER_OK)
        unlink(to);
    return status;
}

muster_status file_create(const char *path, mode_t mode, const void *bytes, size_t size,
                          muster_error *error)
{
    struct replacement file = {.mode = mode, .bytes = bytes, .size = size};
    TEXT_COPY(file.path.text, path);
    struct draft_tag tag;
    muster_status status = choose_tag(&tag, error);
    if (status != MUSTER_OK)
        return status;
    const struct path draft = draft_of(path, &tag, 0);
    status = create(draft.text, &file, true, error);
    if (status == MUSTER_OK && (status = rename_to_new(draft.text, path, error)) != MUSTER_OK)
        unlink(draft.text);
    return status;
}

muster_status file_replace(const struct replacement *files, size_t count, muster_error *error)
{
    struct draft_tag tag;
    muster_status status = choose_tag(&tag, error);
    size_t drafted = 0;
    for (; status == MUSTER_OK && drafted < count; drafted += status == MUSTER_OK)
        status = create(draft_of(files[drafted].path.text, &tag, drafted).text, &files[drafted],
                        true, error);
    for (size_t i = 0; i < drafted; i++) {
        const struct path draft = draft_of(files[i].path.text, &tag, i);
        if (status == MUSTER_OK)
            status = rename_durably(draft.text, files[i].path.text, error);
        if (status != MUSTER_OK)
            unlink(draft.text);
    }
    return status;
}

/* The last directory is synced even if it exists, since whoever made it may have died first. */
muster_status file_make_directories(const char *path, mode_t mode, muster_error *error)
{
    struct path whole = path_join(path, "");
    for (char *slash = strchr(whole.text + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        const bool is_last = slash[strspn(slash, "/")] == '\0';
        *slash = '\0';
        const bool is_made = mkdir(whole.text, is_last ? mode : 0777) == 0;
        if (!is_made && errno != EEXIST)
            return fail(error, errno, "create the directory", whole.text);
        const muster_status status =
            is_made || is_last ? file_sync_name(whole.text, error) : MUSTER_OK;
        if (status != MUSTER_OK && is_made)
            rmdir(whole.text);
        if (status != MUSTER_OK || is_last)
            return status;
        *slash = '/';
    }
    return MUSTER_OK;
}

static int remove_entry(const char *path, const struct stat *about UNUSED, int type UNUSED,
                        struct FTW *walk UNUSED)
{
    remove(path);
    return 0;
}

void file_remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

muster_status file_read_at(int fd, void *bytes, size_t size, uint64_t offset, muster_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return error_set(error, MUSTER_DATA_LOSS, "a file ends too early");
        if (got < 0 && errno != EINTR)
            return fail(error, errno, "read", "a file");
        done += (size_t)MAX(got, 0);
    }
    return MUSTER_OK;
}

muster_status file_write_at(int fd, const void *bytes, size_t size, uint64_t offset,
                            muster_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t wrote =
            pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (wrote < 0 && errno != EINTR)
            return fail(error, errno, "write", "to disk");
        done += (size_t)MAX(wrote, 0);
    }
    return MUSTER_OK;
}

int file_lock(int fd, int64_t deadline_ms)
{
    enum {
        POLL_US = 10000
    };
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        const int failure = errno;
        if (failure != EWOULDBLOCK || clock_now_ms() >= deadline_ms)
            return failure;
        usleep(POLL_US);
    }
    return 0;
}
