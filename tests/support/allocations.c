#include "tests/support/allocations.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static atomic_long counted;

long allocations_counted(void)
{
    return counted;
}

#ifndef TEST_IS_SANITIZED
void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static void *counting(void *memory)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    counted += strcmp(name, "muster-control") != 0;
    return memory;
}

#pragma GCC visibility push(default)

void *malloc(size_t size)
{
    return counting(glibc_malloc(size));
}

void *calloc(size_t nmemb, size_t size)
{
    return counting(glibc_calloc(nmemb, size));
}

void *realloc(void *ptr, size_t size)
{
    return counting(glibc_realloc(ptr, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return counting(glibc_memalign(alignment, size));
}

#pragma GCC visibility pop
#endif
