#include "client/process/rank_claim.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/endpoint/scheduler_endpoint.h"
#include "client/process/process_info.h"
#include "common/base/descriptor.h"
#include "common/base/hash.h"
#include "common/base/text.h"

static const char *launcher_id(void)
{
    const char *id = getenv(LAUNCHER_ID_VARIABLE);
    return id != NULL ? id : "";
}

struct claim_name rank_claim_name(const struct settings *settings, enum setting part)
{
    const char *const words[] = {launcher_id(), settings_text(settings, SETTING_SCHEDULER),
                                 settings_text(settings, SETTING_JOB),
                                 part == SETTING_NODE_ID ? settings_text(settings, SETTING_NODE_ID)
                                                         : ""};
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = hash_bytes(hash, words[i], strlen(words[i]) + 1);
    /* An id is unique in its job, but a rank only within its role. */
    if (part == SETTING_RANK) {
        hash = hash_number(hash, (uint64_t)settings_number(settings, SETTING_ROLE));
        hash = hash_number(hash, (uint64_t)settings_number(settings, SETTING_RANK));
    }
    struct claim_name name = {""};
    text_append(name.text, sizeof name.text, "muster-rank-%016" PRIx64, hash);
    return name;
}

static struct claim_name name_with_pid(const struct claim_name *name, pid_t pid)
{
    struct claim_name longer = *name;
    text_append(longer.text, sizeof longer.text, "-%d", pid);
    return longer;
}

/* Returns the socket, or -1 and errno. */
static int open_socket(const struct claim_name *name, struct sockaddr_un *address, socklen_t *size)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    text_copy(address->sun_path + 1, sizeof address->sun_path - 1, name->text);
    *size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name->text));
    descriptor_begin();
    return descriptor_end(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

static bool is_trusted_user(uid_t user)
{
    return user == geteuid() || user == 0;
}

/* Returns false if the kernel's table cannot be read. `inode` is 0 if nobody listens. */
static bool find_listening_inode(const struct claim_name *name, uint64_t *inode)
{
    FILE *table = fopen("/proc/self/net/unix", "re");
    if (table == NULL)
        return false;
    *inode = 0;
    char line[256];
    while (*inode == 0 && fgets(line, sizeof line, table) != NULL) {
        /* Connections that wait to be accepted are listed under the name too, with inode 0. */
        char number[24];
        char path[sizeof line];
        if (sscanf(line, "%*s %*s %*s %*s %*s %*s %23s @%255s", number, path) == 2 &&
            strcmp(path, name->text) == 0)
            *inode = strtoull(number, NULL, 10);
    }
    fclose(table);
    return true;
}

static bool has_socket_open(pid_t pid, uint64_t inode)
{
    char path[32] = "";
    char wanted[40] = "";
    text_append(path, sizeof path, "/proc/%d/fd", pid);
    text_append(wanted, sizeof wanted, "socket:[%" PRIu64 "]", inode);
    struct stat about;
    DIR *descriptors =
        stat(path, &about) == 0 && is_trusted_user(about.st_uid) ? opendir(path) : NULL;
    if (descriptors == NULL)
        return false;
    bool has_it = false;
    for (const struct dirent *entry; !has_it && (entry = readdir(descriptors)) != NULL;) {
        char target[sizeof wanted] = "";
        has_it = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
                 strcmp(target, wanted) == 0;
    }
    closedir(descriptors);
    return has_it;
}

/* Finds the holder by searching /proc, which is slow but always works. The holder never accepts
 * connections, since it may have no thread of ours left. So every look-up stays in its socket's
 * backlog, and after some thousands the kernel refuses more. */
static muster_status find_through_proc(const struct claim_name *name, struct claim_holder *holder,
                                       muster_error *error)
{
    uint64_t inode;
    DIR *processes = find_listening_inode(name, &inode) ? opendir("/proc") : NULL;
    if (processes == NULL)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno,
                            "search /proc for the process that holds this rank");
    for (struct process_info info; !holder->exists && process_info_next(processes, &info);) {
        if (has_socket_open(info.pid, inode))
            *holder = (struct claim_holder){.exists = true, .pid = info.pid};
    }
    closedir(processes);
    return MUSTER_OK;
}

/* Fails only if a resource ran out. In a sandbox that forbids Unix sockets, the job runs without
 * claims. */
static muster_status check_socket_failure(int failure, muster_error *error)
{
    if (failure == EMFILE || failure == ENFILE || failure == ENOMEM || failure == ENOBUFS)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, failure,
                            "make the socket that marks this rank's process");
    return MUSTER_OK;
}

muster_status rank_claim_find(const struct claim_name *name, struct claim_holder *holder,
                              muster_error *error)
{
    *holder = (struct claim_holder){0};
    struct sockaddr_un address;
    socklen_t size;
    struct ucred peer = {0};
    const int fd = open_socket(name, &address, &size);
    const bool is_answered =
        fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0;
    descriptor_close(fd);
    if (!is_answered)
        return errno == EAGAIN ? find_through_proc(name, holder, error)
                               : check_socket_failure(errno, error);
    if (is_trusted_user(peer.uid))
        *holder = (struct claim_holder){.exists = true, .pid = peer.pid};
    return MUSTER_OK;
}

static muster_status find_at_pid(const struct claim_name *name, pid_t pid,
                                 struct claim_holder *holder, muster_error *error)
{
    const struct claim_name longer = name_with_pid(name, pid);
    const muster_status status = rank_claim_find(&longer, holder, error);
    /* Containers that share the host's network may each have a process with this pid. */
    holder->exists &= holder->pid == pid;
    return status;
}

/* The process's oldest ancestor in its own process group, which may be the process itself. */
static struct process_info oldest_in_group(struct process_info process)
{
    for (struct process_info parent;
         process_info_read(process.parent, &parent) && parent.group == process.group;)
        process = parent;
    return process;
}

/* Finds the holder for a process that has been orphaned. An orphan has lost its ancestors but keeps
 * their process group, in which it no longer descends from the leader. We take it for the child of
 * an older holder in that group. The exception is a holder that is an orphan with the same new
 * parent, as when a script puts two processes in the background one after the other. */
static muster_status find_lost_ancestor(const struct claim_name *name, struct claim_holder *holder,
                                        muster_error *error)
{
    struct process_info self;
    if (!process_info_read(getpid(), &self))
        return MUSTER_OK;
    const struct process_info orphan = oldest_in_group(self);
    DIR *processes = orphan.pid != orphan.group ? opendir("/proc") : NULL;
    if (processes == NULL)
        return MUSTER_OK;
    muster_status status = MUSTER_OK;
    struct process_info other;
    while (status == MUSTER_OK && !holder->exists && process_info_next(processes, &other)) {
        if (other.group != orphan.group || other.start_ticks > orphan.start_ticks)
            continue;
        const struct process_info root = oldest_in_group(other);
        if (root.pid == root.group || root.parent != orphan.parent)
            status = find_at_pid(name, other.pid, holder, error);
    }
    closedir(processes);
    return status;
}

static muster_status find_ancestor(const struct claim_name *name, struct claim_holder *holder,
                                   muster_error *error)
{
    muster_status status = MUSTER_OK;
    *holder = (struct claim_holder){0};
    for (pid_t pid = getppid(); status == MUSTER_OK && !holder->exists && pid > 0;) {
        status = find_at_pid(name, pid, holder, error);
        struct process_info info;
        pid = process_info_read(pid, &info) ? info.parent : 0;
    }
    return status == MUSTER_OK && !holder->exists ? find_lost_ancestor(name, holder, error)
                                                  : status;
}

muster_status rank_claim_find_relative(const struct claim_name *name, struct claim_holder *holder,
                                       muster_error *error)
{
    if (launcher_id()[0] != '\0') {
        const muster_status status = rank_claim_find(name, holder, error);
        /* Ignore a holder that is this process or its descendant: a child that joined first must
         * not keep its own parent out of the job. */
        holder->exists &= holder->pid != getpid() && process_branch_of(getpid(), holder->pid) == 0;
        if (status != MUSTER_OK || holder->exists)
            return status;
    }
    return find_ancestor(name, holder, error);
}

/* The socket is never closed: the claim must outlast every node of this process. */
static muster_status listen_on(const struct claim_name *name, muster_error *error)
{
    struct sockaddr_un address;
    socklen_t size;
    const int fd = open_socket(name, &address, &size);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0)
        return MUSTER_OK;
    descriptor_close(fd);
    return check_socket_failure(errno, error);
}

muster_status rank_claim_take(const struct claim_name *name, muster_error *error)
{
    const struct claim_name own = name_with_pid(name, getpid());
    const muster_status status = listen_on(&own, error);
    return status == MUSTER_OK && launcher_id()[0] != '\0' ? listen_on(name, error) : status;
}

void rank_claim_forget_job(struct settings *settings)
{
    static const enum setting of_the_job[] = {
        SETTING_SCHEDULER,  SETTING_JOB,        SETTING_RUN_ID,  SETTING_ROLE,
        SETTING_NODE_ID,    SETTING_RANK,       SETTING_WORKERS, SETTING_SERVERS,
        SETTING_ON_FAILURE, SETTING_MIN_WORKERS};
    for (size_t i = 0; i < COUNT_OF(of_the_job); i++) {
        if (settings->values[of_the_job[i]].source != SOURCE_OPTION)
            settings_reset(settings, of_the_job[i]);
    }
    settings->step_id[0] = '\0';
}
