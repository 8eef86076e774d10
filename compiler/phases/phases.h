#pragma once

// The inside of `compile`, for the tuner and the cache of models.

#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/kernels/kernels.h"

namespace opsmith::detail {

int64_t cache_limit(const CompileOptions& options);

/// The graph as it is lowered: with its types inferred, and after the graph passes.
Graph optimised_graph(const Graph& graph, const CompileOptions& options);

/// With this tuning instead of the stored one. If there are `tunables`, it gives them an entry for each
/// launch.
Model compile_tuned(const Graph& graph, const CompileOptions& options, const Tuning& tuning,
                    std::vector<Tunable>* tunables = nullptr);

/// The inside of `explain_kernel`.
std::string show_kernel(const Graph& graph, const CompileOptions& options, const Tuning& tuning,
                        const std::string& kernel, KernelView view);

}  // namespace opsmith::detail
