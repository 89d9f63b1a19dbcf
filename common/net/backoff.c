#include "common/net/backoff.h"

#include "common/base/macros.h"
#include "common/base/random.h"

int64_t backoff_next_ms(struct backoff *backoff)
{
    backoff->base_ms = backoff->base_ms == 0 ? BACKOFF_FIRST_MS
                                             : MIN(backoff->base_ms * 8 / 5, BACKOFF_LONGEST_MS);
    uint16_t noise = 0;
    random_fill(&noise, sizeof noise);
    return backoff->base_ms * (800 + noise % 401) / 1000;
}
