#pragma once

// The outputs of a graph that a decoder feeds back to its inputs.

#include <map>

#include "opsmith/graph/graph.h"

namespace opsmith::detail {

struct Feedback {
  size_t output;
  size_t input;
  int first_axis;  // In memory: the one along which the output is longer, or else 0.
};

/// Takes `CompileOptions::feed_back`, and a graph with inferred types.
std::vector<Feedback> find_feedback(const Graph& graph, const std::map<std::string, std::string>& names);

}  // namespace opsmith::detail
