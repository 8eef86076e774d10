#pragma once

#include "opsmith/compiler/lower/feedback.h"
#include "opsmith/compiler/lower/fusion_policy.h"
#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// A launch that has no code yet.
struct PendingLaunch {
  size_t step;
  std::vector<Group> groups;                        // One, or those of a sequence.
  std::unordered_map<const Stage*, int> positions;  // Of their buffers, in the plan.
  std::vector<int> nodes;
};

/// A graph as fused groups, and the plan that will run them. Nothing in it depends on the target.
struct LoweredGraph {
  Plan plan;
  std::vector<PendingLaunch> launches;
  std::vector<Array> constants;
};

/// Gives the arrays that will hold the outputs of a group whose inputs are all constants.
using Precompute = std::function<std::vector<Array>(const Group& group, const std::vector<Array>& inputs)>;

/// Takes a graph with inferred types and no calls. The nodes between two pieces of control flow become one
/// formula, so fusion sees through their borders. With `precompute`, a group that reads only constants
/// becomes more of them, unless those would be larger.
LoweredGraph lower_graph(const Graph& graph, FusionPolicy& policy, const Precompute& precompute,
                         const std::vector<Feedback>& feedback, bool is_for_gpu);

}  // namespace opsmith::detail
