/* Remembers which path led to a node lately, so that later links to it need not wait for the other
 * paths to fail. Entries are only hints, so one node's may replace another's. A zeroed cache is
 * empty. Only the control thread uses it. */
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

/* Records that a link to the node with that fingerprint has opened by `path`. */
void path_cache_note(struct path_cache *cache, const char *fingerprint, int32_t path);

/* Gives the path to try first, which is MUSTER_PATH_DIRECT without a hint. */
int32_t path_cache_recall(const struct path_cache *cache, const char *fingerprint);
