#pragma once

// The outputs of a graph that a decoder feeds back to its inputs.

#include <map>

#include "opsmith/graph/graph.h"

namespace opsmith::detail {

struct Feedback {
  size_t output;
  size_t input;
  /// The axis along which the output is longer, if any. In memory it goes first.
  std::optional<int> growing_axis;
};

/// Takes `CompileOptions::feed_back`, and a graph with inferred types.
std::vector<Feedback> find_feedback(const Graph& graph, const std::map<std::string, std::string>& names);

}  // namespace opsmith::detail
