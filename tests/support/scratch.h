/* Files in memory, for code that reads a descriptor or a path. */
#pragma once

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "tests/support/unit.h"

/* A file in memory, which closing its descriptor frees. */
struct scratch {
    int fd;
    char path[32];
};

static inline struct scratch scratch_of(const void *bytes, size_t size)
{
    struct scratch scratch = {memfd_create("scratch", 0)};
    snprintf(scratch.path, sizeof scratch.path, "/proc/self/fd/%d", scratch.fd);
    REQUIRE(file_write_all(scratch.fd, bytes, size) == 0);
    return scratch;
}
