/* The kernels for arm64, where every processor has NEON and its f16 conversions. */
#pragma once

#include "common/tensor/kernel_set.h"

extern const struct kernel_set kernels_neon;
