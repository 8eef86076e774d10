#pragma once

// A fused graph, as `explain` and the later IR files show it.

#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/kernels/kernels.h"
#include "opsmith/compiler/lower/fusion_policy.h"
#include "opsmith/graph/listing.h"

namespace opsmith::detail {

/// All but `graph_fusion`.
Explanation explanation_of(const Graph& graph, const FusionPolicy& policy, const LoweredGraph& lowered,
                           const BuiltKernels& built);

/// An entry for each launch and jump. With `built`, they also show their devices, schedules and stored types.
Listing list_plan(const Graph& graph, const LoweredGraph& lowered, const BuiltKernels* built);

/// The temporaries with their lifetimes, and each launch's functions.
std::string describe_memory_and_code(const Plan& plan);

}  // namespace opsmith::detail
