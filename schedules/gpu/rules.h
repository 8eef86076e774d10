#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Where a kernel runs when a GPU is preferred.
struct Placement {
  std::vector<LoopNest>
      nests;           // One for each of its groups, to run in order, or none if it is left to the CPU.
  std::string reason;  // Then, why.
};

Placement schedule_for_gpu(const FusedKernel& kernel);

}  // namespace opsmith::detail
