/* Preloaded, this numbers the calls that change one directory tree, makes chosen ones fail or end
 * the process, and records what has been synced. tests/e2e/harness/disk_faults.py drives it.
 *
 * DISK_FAULTS_WATCHED names the tree, and DISK_FAULTS_RECORD a directory on the same file system:
 *   control        a `struct control`, which the driver maps too
 *   log            a line for each call: its kind and its path
 *   synced/INODE   a file's bytes, or a directory's entries, as of its last sync
 *   removed/INODE  a link to each file that lost its name, so that its number is not used again
 *
 * Writes through stdio or a mapping do not pass through here, and so are not numbered. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum kind {
    KIND_WRITE,
    KIND_SYNC,
    KIND_RENAME,
    KIND_UNLINK,
    KIND_MKDIR
};

static const char *const kind_names[] = {"write", "sync", "rename", "unlink", "mkdir"};

struct control {
    _Atomic uint64_t count;
    _Atomic uint64_t fired;
    _Atomic uint64_t last;    /* The number of the last call that the fault applies to. */
    _Atomic uint64_t kinds;   /* One bit for each kind of call that the fault applies to. */
    _Atomic uint64_t failure; /* An errno, or 0 to kill the process after the call. */
    /* The number of the first such call, or 0 for no fault. The driver sets it last. */
    _Atomic uint64_t first;
};

struct call {
    bool is_watched;
    bool is_last;
    int failure;
    char path[PATH_MAX];
};

static const char *watched;
static const char *record;
static struct control *control;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void require(bool has_worked, const char *what)
{
    if (has_worked)
        return;
    perror(what);
    abort();
}

static const char *in_record(char path[PATH_MAX], const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", record, name);
    return path;
}

static const char *for_inode(char path[PATH_MAX], const char *folder, ino_t inode)
{
    snprintf(path, PATH_MAX, "%s/%s/%ju", record, folder, (uintmax_t)inode);
    return path;
}

__attribute__((constructor)) static void start(void)
{
    char path[PATH_MAX];
    watched = getenv("DISK_FAULTS_WATCHED");
    record = getenv("DISK_FAULTS_RECORD");
    if (watched == NULL || record == NULL)
        return;
    const int fd = open(in_record(path, "control"), O_RDWR | O_CLOEXEC);
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(control != MAP_FAILED, "disk_faults: map the control file");
    close(fd);
}

static void path_of_descriptor(int fd, char path[PATH_MAX])
{
    char link_name[40] = "/proc/self/cwd";
    if (fd != AT_FDCWD)
        snprintf(link_name, sizeof link_name, "/proc/self/fd/%d", fd);
    const ssize_t length = readlink(link_name, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
}

/* Numbers a call if it is in the watched tree, and decides its fault. If `name` is NULL, the call
 * is on the descriptor itself. A watched call holds the lock until `end`, so that the numbers give
 * the order in which the calls took effect. */
static void begin(struct call *call, enum kind kind, int fd, const char *name)
{
    char path[PATH_MAX];
    call->is_watched = call->is_last = false;
    call->failure = 0;
    call->path[0] = '\0';
    if (control == NULL)
        return;
    if (name == NULL || name[0] != '/')
        path_of_descriptor(fd, call->path);
    const size_t used = strlen(call->path);
    if (name != NULL)
        snprintf(call->path + used, PATH_MAX - used, "%s%s", used > 0 ? "/" : "", name);
    const size_t length = strlen(watched);
    if (strncmp(call->path, watched, length) != 0 ||
        (call->path[length] != '/' && call->path[length] != '\0'))
        return;

    pthread_mutex_lock(&lock);
    call->is_watched = true;
    const uint64_t number = ++control->count;
    const int log = open(in_record(path, "log"), O_WRONLY | O_APPEND | O_CLOEXEC);
    require(dprintf(log, "%s .%s\n", kind_names[kind], call->path + length) > 0,
            "disk_faults: log");
    close(log);
    const uint64_t first = control->first;
    if (first == 0 || number < first || number > control->last || !(control->kinds >> kind & 1))
        return;
    control->fired++;
    call->failure = (int)control->failure;
    call->is_last = call->failure == 0;
}

static ssize_t end(const struct call *call, ssize_t result)
{
    if (call->is_last)
        raise(SIGKILL);
    if (call->is_watched)
        pthread_mutex_unlock(&lock);
    if (call->failure != 0)
        errno = call->failure;
    return result;
}

static void copy_entries(int from, int to)
{
    DIR *directory = fdopendir(dup(from));
    require(directory != NULL, "disk_faults: list a directory");
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        struct stat about;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            fstatat(from, entry->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0)
            dprintf(to, "%ju %u %s\n", (uintmax_t)about.st_ino, about.st_mode, entry->d_name);
    }
    closedir(directory);
}

/* Records the file's or directory's contents as synced. The real sync is skipped, since it would
 * only make the tests slow. */
static int record_sync(int fd)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    struct stat about;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int from = open(path, O_RDONLY | O_CLOEXEC);
    const int to = open(for_inode(draft, "drafts", (ino_t)getpid()),
                        O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(from >= 0 && to >= 0 && fstat(from, &about) == 0, "disk_faults: record a sync");
    if (S_ISDIR(about.st_mode))
        copy_entries(from, to);
    else
        for (ssize_t sent = 1; sent > 0;) {
            sent = sendfile(to, from, NULL, INT_MAX);
            require(sent >= 0, "disk_faults: copy a file");
        }
    close(from);
    close(to);
    return REAL(rename)(draft, for_inode(path, "synced", about.st_ino));
}

/* Keeps the inode of a file that is about to lose its name, so that its number is not used again. A
 * directory cannot be linked, so it stays open instead. */
static void keep_inode(const struct call *call)
{
    char path[PATH_MAX];
    struct stat about;
    if (!call->is_watched || lstat(call->path, &about) != 0)
        return;
    if (S_ISDIR(about.st_mode))
        require(open(call->path, O_PATH | O_CLOEXEC) >= 0, "disk_faults: keep a directory");
    else
        (void)!REAL(link)(call->path, for_inode(path, "removed", about.st_ino));
}

#define WRAP(type, name, parameters, kind, fd, path, action)                                       \
    EXPORTED type name parameters                                                                  \
    {                                                                                              \
        struct call call;                                                                          \
        begin(&call, kind, fd, path);                                                              \
        return (type)end(&call, call.failure != 0 ? -1 : (action));                                \
    }

#define WRITE(type, name, parameters, ...)                                                         \
    WRAP(type, name, parameters, KIND_WRITE, fd, NULL, REAL(name)(fd, __VA_ARGS__))
#define SYNC(name)                                                                                 \
    WRAP(int, name, (int fd), KIND_SYNC, fd, NULL,                                                 \
         call.is_watched ? record_sync(fd) : REAL(name)(fd))
#define ENTRY(name, parameters, kind, fd, path, ...)                                               \
    WRAP(int, name, parameters, kind, fd, path, (keep_inode(&call), REAL(name)(__VA_ARGS__)))
/* Wraps posix_fallocate, which returns its error instead of setting errno. */
#define ALLOCATE(name, offset_type)                                                                \
    EXPORTED int name(int fd, offset_type at, offset_type size)                                    \
    {                                                                                              \
        struct call call;                                                                          \
        begin(&call, KIND_WRITE, fd, NULL);                                                        \
        return (int)end(&call, call.failure != 0 ? call.failure : REAL(name)(fd, at, size));       \
    }

/* clang-format off */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
WRITE(ssize_t, write, (int fd, const void *bytes, size_t size), bytes, size)
WRITE(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), bytes, size, at)
WRITE(ssize_t, pwrite64, (int fd, const void *bytes, size_t size, off64_t at), bytes, size, at)
WRITE(ssize_t, writev, (int fd, const struct iovec *parts, int count), parts, count)
WRITE(ssize_t, pwritev, (int fd, const struct iovec *parts, int n, off_t at), parts, n, at)
WRITE(ssize_t, pwritev64, (int fd, const struct iovec *parts, int n, off64_t at), parts, n, at)
WRITE(int, ftruncate, (int fd, off_t size), size)
WRITE(int, ftruncate64, (int fd, off64_t size), size)
WRITE(int, fallocate, (int fd, int mode, off_t at, off_t size), mode, at, size)
WRITE(int, fallocate64, (int fd, int mode, off64_t at, off64_t size), mode, at, size)
ALLOCATE(posix_fallocate, off_t)
ALLOCATE(posix_fallocate64, off64_t)
SYNC(fsync)
SYNC(fdatasync)
ENTRY(rename, (const char *from, const char *to), KIND_RENAME, AT_FDCWD, to, from, to)
ENTRY(renameat, (int in, const char *from, int fd, const char *to),
      KIND_RENAME, fd, to, in, from, fd, to)
ENTRY(renameat2, (int in, const char *from, int fd, const char *to, unsigned flags),
      KIND_RENAME, fd, to, in, from, fd, to, flags)
ENTRY(link, (const char *from, const char *to), KIND_RENAME, AT_FDCWD, to, from, to)
ENTRY(linkat, (int in, const char *from, int fd, const char *to, int flags),
      KIND_RENAME, fd, to, in, from, fd, to, flags)
ENTRY(unlink, (const char *path), KIND_UNLINK, AT_FDCWD, path, path)
ENTRY(unlinkat, (int fd, const char *path, int flags), KIND_UNLINK, fd, path, fd, path, flags)
ENTRY(remove, (const char *path), KIND_UNLINK, AT_FDCWD, path, path)
ENTRY(rmdir, (const char *path), KIND_UNLINK, AT_FDCWD, path, path)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
/* clang-format on */

/* Making a directory that exists is not numbered, because it changes nothing and a full disk would
 * not refuse it. */
EXPORTED int mkdir(const char *path, mode_t mode)
{
    struct call call;
    if (access(path, F_OK) == 0)
        return REAL(mkdir)(path, mode);
    begin(&call, KIND_MKDIR, AT_FDCWD, path);
    return (int)end(&call, call.failure != 0 ? -1 : REAL(mkdir)(path, mode));
}
