#include "client/node/path_memory.h"

#include <muster/comm.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/text.h"

/* A fingerprint is a hash already. */
static uint32_t number_of(const char *fingerprint)
{
    char digits[9];
    TEXT_COPY(digits, fingerprint);
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* Using a hint does not prolong it, so that a network which has been mended is noticed. */
void path_memory_note(struct path_memory *memory, const char *fingerprint, int32_t path)
{
    const uint32_t node = number_of(fingerprint);
    if (path != path_memory_recall(memory, fingerprint))
        memory->hints[node % COUNT_OF(memory->hints)] =
            (struct path_hint){node, path, clock_now_ms() + LIMIT_PATH_HINT_MS};
}

int32_t path_memory_recall(const struct path_memory *memory, const char *fingerprint)
{
    const uint32_t node = number_of(fingerprint);
    const struct path_hint *hint = &memory->hints[node % COUNT_OF(memory->hints)];
    return hint->node == node && clock_now_ms() < hint->end_ms ? hint->path : MUSTER_PATH_DIRECT;
}
