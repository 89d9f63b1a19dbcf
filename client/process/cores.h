/* How many processor cores this process may use, by its affinity and by its cgroup's quota. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/limits.h"

struct core_mask {
    uint8_t bytes[LIMIT_CPU_MASK_BYTES];
    size_t size; /* How many bytes are in use, without trailing zeros. */
};

/* Gives the calling thread's affinity, or an empty mask if that cannot be read. */
struct core_mask core_mask_own(void);

/* Adds the cores of another mask. */
void core_mask_add(struct core_mask *mask, const uint8_t *bytes, size_t size);
uint32_t core_mask_count(const struct core_mask *mask);

/* Gives the whole cores that the cgroup's quota allows, or UINT32_MAX. `root` is the root of the
 * file system, which is "" except in tests. */
uint32_t cores_quota(const char *root);

/* Gives how long the cores in the mask have been idle in all, since the system started; or 0 if
 * that cannot be read. `root` is as for cores_quota. */
int64_t cores_idle_ms(const char *root, const struct core_mask *mask);
