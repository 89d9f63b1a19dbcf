#include "common/tensor/kernel_loops.h"

const struct kernel_set kernels_portable = {"portable", KERNEL_TABLE(plain_f16)};
