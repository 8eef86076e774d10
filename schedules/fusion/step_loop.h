#pragma once

#include "opsmith/schedules/fusion/step_slicer.h"

namespace opsmith::detail {

/// The groups that store some stages, in running order.
using FuseStages = std::function<std::vector<Group>(const std::vector<Tensor>& results)>;

/// The one group that runs a recurrence, and writes those of its components that are given.
Group step_loop_group(const Tensor& recurrence, const std::vector<std::optional<Tensor>>& components,
                      const StepBlocks& blocks, const StepContext& context, const FuseStages& fuse);

/// Makes a launch of each part of the recurrences that ask for it, in a loop of the plan.
std::vector<FusedKernel> launch_steps(const std::vector<FusedKernel>& kernels);

}  // namespace opsmith::detail
