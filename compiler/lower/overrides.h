#pragma once

// The options that say something about particular inputs, operators and nodes.

#include "opsmith/compiler/compile.h"

namespace opsmith::detail {

Graph with_input_shapes(Graph graph, const std::map<std::string, Shape>& shapes);

/// Gives each operator's node its `impl_mode`, and says whether it may fuse. A name that matches no node is
/// an error.
Graph with_node_options(Graph graph, const CompileOptions& options);

}  // namespace opsmith::detail
