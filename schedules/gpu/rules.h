#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Where a kernel runs when a GPU is preferred.
struct Placement {
  std::vector<LoopNest> nests;      // To run in order, or none if it is left to the CPU.
  std::vector<FusedKernel> groups;  // What each of those stands for.
  std::string reason;               // If there are none, why.
};

Placement schedule_for_gpu(const FusedKernel& kernel);

}  // namespace opsmith::detail
