/* Chooses the reduction kernels for this processor. kernel_set.h describes them. */
#pragma once

#include "common/tensor/kernel_set.h"
#include "common/tensor/kernels_portable.h"

/* The fastest that this processor runs. Asking is slow in a virtual machine, so keep the answer. */
const struct kernel_set *kernels_best(void);
