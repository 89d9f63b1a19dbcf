#include "client/node/path_cache.h"

#include <muster/comm.h>

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/text.h"

/* Returns a node's key in the cache. A fingerprint is already a hash, so its first digits will
 * do. */
static uint32_t number_of(const char *fingerprint)
{
    char digits[9];
    TEXT_COPY(digits, fingerprint);
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* Using a hint does not prolong it, so that a network which has been mended is noticed. The relay
 * becomes the first choice only when it has been needed twice running, because a moment's packet
 * loss should not keep a pair on it. */
void path_cache_note(struct path_cache *cache, const char *fingerprint, int32_t path)
{
    const uint32_t node = number_of(fingerprint);
    struct path_hint *hint = &cache->hints[node % COUNT_OF(cache->hints)];
    const bool is_repeated = hint->node == node && hint->path == path;
    if (is_repeated && clock_now_ms() < hint->end_ms)
        hint->is_confirmed = true;
    else if (hint->node == node || path != MUSTER_PATH_DIRECT)
        *hint = (struct path_hint){.node = node,
                                   .path = path,
                                   .is_confirmed = is_repeated || path != MUSTER_PATH_RELAYED,
                                   .end_ms = clock_now_ms() + LIMIT_PATH_HINT_MS};
}

int32_t path_cache_recall(const struct path_cache *cache, const char *fingerprint)
{
    const uint32_t node = number_of(fingerprint);
    const struct path_hint *hint = &cache->hints[node % COUNT_OF(cache->hints)];
    return hint->node == node && hint->is_confirmed && clock_now_ms() < hint->end_ms
               ? hint->path
               : MUSTER_PATH_DIRECT;
}
