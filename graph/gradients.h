#pragma once

#include "opsmith/graph/graph.h"

namespace opsmith {

/// The graph with its backward pass. Each output `y` of floats gets an input `y_cotangent`, and each input or
/// weight `x` among `names` an output `x_gradient`. A backward node has the line and the scope of its forward
/// one.
Graph differentiate(const Graph& graph, const std::vector<std::string>& names, Location caller = {});

}  // namespace opsmith
