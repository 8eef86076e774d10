#pragma once

// The passes that do not depend on the hardware. Each takes time in proportion to the graph, and keeps its
// types right.

#include <filesystem>

#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

/// Gives each call its own copy of its subgraph, and every node its inferred types. All other passes need
/// this first.
Graph with_inferred_types(const Graph& graph, const std::filesystem::path& save_graphs_path = {});

/// Leaves no `Call`. The nodes' names and traces say which call they came from.
Graph inline_calls(const Graph& graph);

/// A value that a loop's body hands back unchanged is no longer carried, so it is not copied, and a weight
/// stays one. Calls have to be inlined first.
Graph hoist_loop_invariants(const Graph& graph);

/// Turns into weights the small nodes whose formulas read only weights and constant sizes, and an `If` on a
/// weight into its branch. Large ones are left to the compiler, which has kernels to compute them with.
Graph fold_constants(const Graph& graph);

/// Merges nodes that apply the same operator to the same values, and small weights that are equal.
Graph merge_common_subexpressions(const Graph& graph);

Graph remove_dead_nodes(const Graph& graph);

}  // namespace opsmith::detail
