#pragma once

// The checker that keeps declared shapes honest. All of its arithmetic is the operators' own.

#include <filesystem>

#include "opsmith/graph/graph.h"

namespace opsmith {

/// Throws unless every id is in range, parents come first and can be seen from their readers, and each node
/// has a legal number of parents.
void check_structure(const Graph& graph);

/// The outputs of an operator's node, from its operator, its attributes and its parents' types alone.
/// `parents` has `std::nullopt` for each one that is absent.
std::vector<TensorType> node_out_shape(const Node& node,
                                       const std::vector<std::optional<TensorType>>& parents);

/// Checks the structure, infers every node in order, and compares with what is declared. It returns the types
/// of each node's outputs: in a subgraph those of its last call, or none if it has no call.
///
/// An error has a traceback, and shows how far inference got. With `save_graphs_path`, that part goes to
/// `analyze_fail.ir` in that folder.
std::vector<std::vector<TensorType>> infer_shapes(const Graph& graph,
                                                  const std::filesystem::path& save_graphs_path = {});

struct ShapeVerdict {
  std::optional<Error> error;

  explicit operator bool() const { return !error; }
};

/// `infer_shapes`, as a verdict.
ShapeVerdict check_shapes(const Graph& graph);

}  // namespace opsmith
