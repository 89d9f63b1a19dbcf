/* Which path led to a node lately, so that its next links need not wait for the others to fail. It
 * is only a hint, so nodes may push each other out. A zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct path_hint {
    uint32_t node;
    int32_t path;
    bool is_confirmed;
    int64_t end_ms;
};

struct path_cache {
    struct path_hint hints[512];
};

void path_cache_note(struct path_cache *cache, const char *fingerprint, int32_t path);

/* MUSTER_PATH_DIRECT, unless it knows better. */
int32_t path_cache_recall(const struct path_cache *cache, const char *fingerprint);
