#pragma once

#include "opsmith/compiler/lower/feedback.h"
#include "opsmith/compiler/lower/fusion_policy.h"
#include "opsmith/compiler/lower/lowered_graph.h"

namespace opsmith::detail {

/// Takes a graph with inferred types and no calls. The nodes between two pieces of control flow become one
/// formula, so fusion sees through their borders. With `precompute`, a group that reads only constants
/// becomes more of them, unless those would be larger.
LoweredGraph lower_graph(const Graph& graph, FusionPolicy& policy, const Precompute& precompute,
                         const std::vector<Feedback>& feedback, bool is_for_gpu);

}  // namespace opsmith::detail
