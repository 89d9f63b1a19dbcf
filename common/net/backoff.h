/* Growing pauses between retries, jittered so that many nodes do not return together. */
#pragma once

#include <stdint.h>

enum {
    BACKOFF_FIRST_MS = 20,
    BACKOFF_LONGEST_MS = 1000
};

/* A zeroed backoff starts again from the shortest pause. */
struct backoff {
    int64_t base_ms;
};

/* Returns the next pause: 1.6 times the one before, up to the longest, with up to 20% of jitter
 * either way. */
int64_t backoff_next_ms(struct backoff *backoff);
