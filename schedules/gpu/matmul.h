#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Nothing, if M or N is too short for threads to share what they load.
std::optional<LoopNest> gpu_matmul_rule(const Matmul& matmul);

}  // namespace opsmith::detail
