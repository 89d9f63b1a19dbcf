/* The kernels for x86-64 with AVX-512. Use kernels_best, which checks the processor. */
#pragma once

#include "common/tensor/kernel_set.h"

extern const struct kernel_set kernels_avx512;
