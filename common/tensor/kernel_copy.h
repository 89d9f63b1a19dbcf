/* The copy that writes past the caches, for x86-64. A file that includes this first defines `lanes`
 * and lanes_store_uncached. Only wide stores make it faster than memcpy. */
#pragma once

#include "common/base/macros.h"

enum {
    LINE_BYTES = 64
};

/* Only whole lines go past the caches. The fence orders them before later writes. */
static void copy_uncached(void *to, const void *from, size_t size)
{
    char *target = to;
    const char *source = from;
    size_t done = MIN(-(uintptr_t)to % LINE_BYTES, size);
    memcpy(target, source, done);
    for (const size_t end = size - (size - done) % LINE_BYTES; done < end; done += sizeof(lanes)) {
        lanes value;
        memcpy(&value, source + done, sizeof value);
        lanes_store_uncached(target + done, value);
    }
    memcpy(target + done, source + done, size - done);
    _mm_sfence();
}
