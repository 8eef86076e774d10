#pragma once

#include "opsmith/runtime/plan/plan.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Stands for a launch's place in its family.
inline constexpr std::string_view member_symbol = "__member";

/// One kernel for several launches, which differ only in a size. See families.h.
struct Membership {
  std::shared_ptr<const FusedKernel> kernel;
  int64_t place;
};

/// A launch that has no code yet.
struct PendingLaunch {
  size_t step;
  FusedKernel kernel;
  std::unordered_map<const Stage*, int> positions;  // Of its buffers, in the plan.
  std::vector<int> nodes;
  std::optional<Membership> family = std::nullopt;
};

/// A graph as fused groups, and the plan that will run them. Nothing in it depends on the target.
struct LoweredGraph {
  Plan plan;
  std::vector<PendingLaunch> launches;
  std::vector<Array> constants;
};

/// Gives the arrays that will hold the outputs of a group whose inputs are all constants.
using Precompute = std::function<std::vector<Array>(const Group& group, const std::vector<Array>& inputs)>;

}  // namespace opsmith::detail
