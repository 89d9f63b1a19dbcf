#include "common/tensor/kernels_portable.h"

#include "common/tensor/kernel_loops.h"

const struct kernel_set kernels_portable = KERNEL_SET("portable", plain, NULL);
