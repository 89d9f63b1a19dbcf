#include "common/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static muster_status create(const char *path, mode_t mode, const void *bytes, size_t size,
                            bool is_durable, muster_error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return fail(error, errno, "create", path);

    int failure = file_write_all(fd, bytes, size);
    if (failure == 0 && is_durable && fsync(fd) != 0)
        failure = errno;
    if (close(fd) != 0 && failure == 0)
        failure = errno;
    if (failure == 0)
        return MUSTER_OK;
    unlink(path);
    return fail(error, failure, "write", path);
}

muster_status file_create(const char *path, mode_t mode, const void *bytes, size_t size,
                          muster_error *error)
{
    return create(path, mode, bytes, size, false, error);
}

static struct path draft_of(const struct path *path)
{
    struct path draft = *path;
    text_append(draft.text, sizeof draft.text, ".%d.new", getpid());
    return draft;
}

muster_status file_replace(const struct replacement *files, size_t count, muster_error *error)
{
    muster_status status = MUSTER_OK;
    size_t drafted = 0;
    for (; status == MUSTER_OK && drafted < count; drafted += status == MUSTER_OK) {
        const struct replacement *file = &files[drafted];
        const struct path draft = draft_of(&file->path);
        struct stat old;
        status = create(draft.text, file->mode, file->bytes, file->size, true, error);
        if (status == MUSTER_OK && stat(file->path.text, &old) == 0 &&
            lchown(draft.text, old.st_uid, old.st_gid) != 0)
            continue; /* Only root may give a file away. */
    }
    for (size_t i = 0; i < drafted; i++) {
        const struct path draft = draft_of(&files[i].path);
        if (status == MUSTER_OK && rename(draft.text, files[i].path.text) != 0)
            status = fail(error, errno, "replace", files[i].path.text);
        unlink(draft.text);
    }
    return status;
}

muster_status file_make_directories(const char *path, mode_t mode, muster_error *error)
{
    struct path whole = path_join(path, "");
    for (char *slash = strchr(whole.text + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(whole.text, slash[1] == '\0' ? mode : 0777) != 0 && errno != EEXIST)
            return fail(error, errno, "create the directory", whole.text);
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

muster_status file_commit(int fd, const char *from, const char *to, muster_error *error)
{
    if (fsync(fd) != 0 || rename(from, to) != 0)
        return fail(error, errno, "write", to);
    struct path parent = {""};
    TEXT_COPY(parent.text, to);
    const int directory = open(dirname(parent.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return fail(error, errno, "open the directory of", to);
    const int failure = fsync(directory) == 0 || errno == EINVAL ? 0 : errno;
    close(directory);
    return failure == 0 ? MUSTER_OK : fail(error, failure, "write", to);
}
