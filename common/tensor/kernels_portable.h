/* The kernels as plain loops, for any processor of the architecture. */
#pragma once

#include "common/tensor/kernel_set.h"

extern const struct kernel_set kernels_portable;
