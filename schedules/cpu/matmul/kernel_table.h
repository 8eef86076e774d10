#pragma once

#include "opsmith/schedules/cpu/matmul/micro_kernel.h"

namespace opsmith::detail {

MicroKernel choose_micro_kernel(const Matmul& matmul, const Machine& machine);

}  // namespace opsmith::detail
