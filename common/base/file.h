/* Reads and writes small files whole, and large ones in pieces. Errors name the path, if there is
 * one. A function that creates or replaces a file has synced it and its directory when it returns,
 * unless it says otherwise. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

struct path {
    char text[PATH_MAX];
};

/* Returns "directory/name". A path that does not fit is changed so that opening it fails. */
struct path path_join(const char *directory, const char *name);

/* Appends a regular file to `contents`, with a terminator that is not counted. */
muster_status file_read(const char *path, size_t limit_bytes, struct buffer *contents,
                        muster_error *error);

/* Creates a file. It never replaces one, and leaves none if it fails. A crash may leave a temporary
 * file, whose name starts with a dot. */
muster_status file_create(const char *path, mode_t mode, const void *bytes, size_t size,
                          muster_error *error);

/* Like file_create, but without waiting for the disk, for a file that is of no use after a power
 * cut. */
muster_status file_create_temporary(const char *path, mode_t mode, const void *bytes, size_t size,
                                    muster_error *error);

struct replacement {
    struct path path;
    mode_t mode;
    const void *bytes;
    size_t size;
};

/* Replaces files by writing a temporary draft of every one and then renaming the drafts, so that no
 * reader sees half a file and a full disk changes nothing. Each new file keeps the owner of the
 * file that it replaces. */
muster_status file_replace(const struct replacement *files, size_t count, muster_error *error);

/* Like mkdir -p. Only the last directory gets `mode`. */
muster_status file_make_directories(const char *path, mode_t mode, muster_error *error);

/* Like rm -rf: follows no links, and goes on past failures. */
void file_remove_tree(const char *path);

/* Reads exactly `size` bytes, or fails. */
muster_status file_read_at(int fd, void *bytes, size_t size, uint64_t offset, muster_error *error);

/* Writes exactly `size` bytes, or fails. */
muster_status file_write_at(int fd, const void *bytes, size_t size, uint64_t offset,
                            muster_error *error);

/* Syncs the open file `fd`, renames it from `from` to `to`, and syncs the directory. */
muster_status file_commit(int fd, const char *from, const char *to, muster_error *error);

/* Syncs the directory that holds `path`, so that a power cut cannot undo its creation or removal.
 */
muster_status file_sync_name(const char *path, muster_error *error);

/* Writes all the bytes, and returns 0 or an errno. Waits for room even if the descriptor is
 * non-blocking. */
int file_write_all(int fd, const void *bytes, size_t size);

/* Takes an exclusive lock on the whole of an open file, which lasts until the file is closed. If
 * the lock is held, tries again until `deadline_ms`; pass 0 to try once. Returns 0 or an errno:
 * EWOULDBLOCK if the lock is still held, and EBADF on NFS if the file is not open for writing. */
int file_lock(int fd, int64_t deadline_ms);
