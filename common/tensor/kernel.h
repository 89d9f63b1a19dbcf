/* Chooses the reduction kernels for this processor. kernel_set.h describes them. */
#pragma once

#include "common/tensor/kernel_set.h"
#include "common/tensor/kernels_portable.h"

enum {
    KERNEL_SETS = 3
};

/* Gives the sets that suit this processor, fastest first, and returns their number. */
size_t kernels_list(const struct kernel_set *sets[KERNEL_SETS]);

/* Returns the fastest kernels that this processor runs. The check is slow in a virtual machine, so
 * keep the result. */
const struct kernel_set *kernels_best(void);
