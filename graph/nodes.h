#pragma once

// What the checker, the passes and the compiler all need to know about nodes.

#include <filesystem>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/inquiry.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/graph/graph.h"

namespace opsmith::detail {

using NodeTypes = std::vector<std::vector<TensorType>>;

/// Walks recurse once for each subgraph that they enter, and never along the nodes.
inline constexpr size_t max_nesting = 200;

inline Location location_of(const Node& node) {
  return node.trace.empty() ? Location::unknown() : node.trace[0];
}
/// Its line, or its place in a file.
std::string source_of(const Node& node);
/// "MatMul", "If" or "Weight".
std::string operator_name(const Node& node);
/// How many of its last parents are cotangents, and no inputs of its operator.
size_t cotangent_count(const Node& node);
/// "node `dense` (MatMul)"
std::string label_of(const Node& node);
/// "dense", or "dense#1" for a later output.
std::string name_of(const Graph& graph, Value value);

template <class... Arguments>
[[noreturn]] void fail_in(const Node& node, std::string_view pattern, const Arguments&... arguments) {
  fail_at(location_of(node), "{}: {}", label_of(node), formatted(pattern, arguments...));
}

/// A size of a value that a loop carries, which changes as it runs.
struct ResizedAxis {
  size_t carried;
  size_t axis;
  std::string symbol;
};
std::vector<ResizedAxis> resized_axes(const Node& loop);

/// The nodes of each subgraph in order, without its parameters.
std::vector<std::vector<int>> members_of(const Graph& graph);

TensorType type_of(const Tensor& tensor);
/// What a loop carries, or a branch gives, may be any elements.
TensorType without_contents(TensorType type);
/// Of a graph whose types have been inferred.
inline const TensorType& type_of(const Graph& graph, Value value) {
  return graph.nodes[value.node].types[value.output];
}
inline Shape stored_shape(const TensorType& type) {
  return stored_shape(type.shape, type.dtype, type.layout);
}
Tensor placeholder_for(const TensorType& type, const std::string& name, Location location,
                       const std::vector<SizeRange>& range = {});

/// An operator's formula, over a placeholder for each of its parents.
struct NodeFormula {
  std::vector<std::optional<Tensor>> inputs;
  std::vector<Tensor> results;
  std::vector<SizeSource> sources;  // To be computed and bound in order, before the results.
};
/// If it throws, `inquiry` says whether a constant would have helped.
NodeFormula formula_of(const Node& node, const std::vector<std::optional<TensorType>>& parents,
                       Inquiry& inquiry);
/// The position of the parent that a placeholder in such a formula stands for.
size_t parent_position(const Tensor& placeholder);
/// The same in a graph whose types have been inferred.
NodeFormula formula_of(const Graph& graph, const Node& node);

/// While one lives, it is shown each formula that `formula_of` makes on this thread.
class FormulaWatch {
 public:
  using Observer = std::function<void(const Operator& op, const NodeFormula& formula)>;

  explicit FormulaWatch(Observer observer);
  ~FormulaWatch();
  FormulaWatch(const FormulaWatch&) = delete;
  FormulaWatch& operator=(const FormulaWatch&) = delete;

 private:
  Observer observer_;
  const Observer* outer_;
};

/// A `size_prefix` that tells a reader of errors which node the sizes come from: "size_of_boxes". Names need
/// not be unique, but they are with the node's `id`.
std::string size_prefix_for(const Node& node, std::optional<size_t> id);

/// Shows how far inference got, in `analyze_fail.ir` in `folder` or else in the text that it returns.
/// `culprits` has the node that failed at each depth of calls.
std::string analysis_note(const Graph& graph, const NodeTypes& types, const std::vector<int>& culprits,
                          const std::filesystem::path& folder);

/// The two halves of `check_structure`. Once the first has passed, any walk of the graph is safe.
void check_ids(const Graph& graph);
void check_parent_count(const Graph& graph, const Node& node);

}  // namespace opsmith::detail
