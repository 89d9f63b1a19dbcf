#include "client/cli/support/private_run.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"

static const char prefix[] = "muster-run-";
static const char address_file[] = "scheduler.v1";

/* The lock is taken on this file, and not on the directory, since NFS shows other hosts only locks
 * on files. With a shared TMPDIR, those hosts would otherwise take a live run for an abandoned
 * one. */
static const char lock_file[] = "lock";

/* A directory is made a moment before it is locked, so one that is younger than SETTLED_S and has
 * no address file is not taken for abandoned. */
enum {
    NAME_DIGITS = 16,
    SETTLED_S = 60
};

static const char *temporary_directory(void)
{
    const char *directory = getenv("TMPDIR");
    return directory != NULL && directory[0] == '/' ? directory : "/tmp";
}

muster_status private_run_choose(struct path *directory, muster_error *error)
{
    char name[sizeof prefix + NAME_DIGITS];
    TEXT_COPY(name, prefix);
    if (!random_hex(name + strlen(prefix), NAME_DIGITS))
        return error_set(error, MUSTER_INTERNAL, "the system gives no random numbers");
    *directory = path_join(temporary_directory(), name);
    return MUSTER_OK;
}

enum run_state {
    FOREIGN,
    LIVE,
    ABANDONED
};

static enum run_state run_state_of(const struct path *directory)
{
    const int fd = open(directory->text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return FOREIGN;
    enum run_state run_state = FOREIGN;
    struct stat about;
    if (fstat(fd, &about) == 0 && about.st_uid == geteuid() && (about.st_mode & 0777) == 0700) {
        const int lock = openat(fd, lock_file, O_RDONLY | O_CLOEXEC);
        if (lock >= 0 ? flock(lock, LOCK_SH | LOCK_NB) != 0 : errno != ENOENT)
            run_state = LIVE;
        else if (faccessat(fd, address_file, F_OK, 0) == 0 ||
                 time(NULL) - about.st_mtime > SETTLED_S)
            run_state = ABANDONED;
        if (lock >= 0)
            close(lock);
    }
    close(fd);
    return run_state;
}

static void scan(enum run_state wanted, void (*visit)(void *context, const struct path *directory),
                 void *context)
{
    DIR *listing = opendir(temporary_directory());
    if (listing == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        const char *digits = entry->d_name + strlen(prefix);
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0 || strlen(digits) != NAME_DIGITS ||
            strspn(digits, "0123456789abcdef") != NAME_DIGITS)
            continue;
        const struct path directory = path_join(temporary_directory(), entry->d_name);
        if (run_state_of(&directory) == wanted)
            visit(context, &directory);
    }
    closedir(listing);
}

static void remove_run(void *context UNUSED, const struct path *directory)
{
    file_remove_tree(directory->text);
}

muster_status private_run_create(const struct path *directory, muster_error *error)
{
    scan(ABANDONED, remove_run, NULL);
    /* The descriptor stays open, and holds the lock, until this process ends. */
    const int fd =
        mkdir(directory->text, 0700) == 0
            ? open(path_join(directory->text, lock_file).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600)
            : -1;
    const int failure = fd < 0 ? errno : file_lock(fd, DEADLINE_NEVER);
    if (failure != 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, failure,
                            "create %s (TMPDIR says where)", directory->text);
    return MUSTER_OK;
}

muster_status private_run_publish(const struct path *directory, const char *address,
                                  muster_error *error)
{
    return file_create_temporary(path_join(directory->text, address_file).text, 0600, address,
                                 strlen(address), error);
}

struct visitor {
    void (*visit)(void *context, const struct path *directory, const char *address);
    void *context;
};

static void visit_if_published(void *context, const struct path *directory)
{
    const struct visitor *visitor = context;
    struct buffer address = {0};
    if (file_read(path_join(directory->text, address_file).text, LIMIT_ADDRESS_BYTES, &address,
                  NULL) == MUSTER_OK &&
        buffer_size(&address) > 0)
        visitor->visit(visitor->context, directory, (const char *)buffer_data(&address));
    buffer_fini(&address);
}

void private_run_each(void (*visit)(void *context, const struct path *directory,
                                    const char *address),
                      void *context)
{
    scan(LIVE, visit_if_published, &(struct visitor){visit, context});
}
