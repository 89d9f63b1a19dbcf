/* Growing pauses between retries, jittered so that many nodes do not return together. */
#pragma once

#include <stdint.h>

enum {
    BACKOFF_FIRST_MS = 20,
    BACKOFF_LONGEST_MS = 1000
};

/* Zero it to start over. */
struct backoff {
    int64_t base_ms;
};

/* Each pause is 1.6 times the one before, up to the longest, and then 20% more or less. */
int64_t backoff_next_ms(struct backoff *backoff);
