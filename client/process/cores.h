/* How much processor this process may use. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/limits.h"

struct core_mask {
    uint8_t bytes[LIMIT_CPU_MASK_BYTES];
    size_t size; /* Without trailing zeros. */
};

/* The calling thread's affinity. Empty if it cannot be read. */
struct core_mask core_mask_own(void);

void core_mask_add(struct core_mask *mask, const uint8_t *bytes, size_t size);
uint32_t core_mask_count(const struct core_mask *mask);

/* Whole cores that the cgroup's quota allows, or UINT32_MAX. `root` is "" but in tests. */
uint32_t cores_quota(const char *root);
