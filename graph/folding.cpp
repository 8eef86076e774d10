#include <algorithm>

#include "opsmith/dsl/interpreter.h"
#include "opsmith/dsl/stage.h"
#include "opsmith/graph/passes.h"
#include "opsmith/graph/rebuild.h"

namespace opsmith::detail {
namespace {

/// About what the interpreter does in the time that a kernel takes to compile.
constexpr int64_t most_interpreted_points = 1 << 16;

std::optional<std::vector<Array>> constant_outputs(const Graph& graph, const Node& node) {
  const auto is_small = [](const TensorType& type) {
    return proves_at_most(type.shape.element_count(), most_interpreted_points);
  };
  if (!std::ranges::all_of(node.types, is_small)) return std::nullopt;
  const NodeFormula formula = formula_of(graph, node);
  std::vector<Feed> feeds;
  for (size_t i = 0; i < node.parents.size(); ++i) {
    const std::optional<Tensor>& input = formula.inputs[i];
    if (!input) continue;
    if (const std::optional<Array>& value = graph.nodes[node.parents[i].node].value) {
      feeds.push_back({*input, *value});
    }
  }
  Dim points;
  for (const Tensor& stage : stages_of(formula.results)) {
    if (!stage->is_placeholder()) {
      points = points + (stage.shape().element_count() * product_of(extents_of(stage->inner_axes())));
    } else if (std::ranges::none_of(feeds, [&](const Feed& feed) { return feed.placeholder.is(stage); })) {
      return std::nullopt;
    }
  }
  if (!proves_at_most(points, most_interpreted_points)) return std::nullopt;
  try {
    return interpret(formula.results, feeds, {}, Location::unknown());
  } catch (const Error&) {
    return std::nullopt;  // It needs a symbolic size; or a check on data fails, which is an error only if a
                          // run reaches it.
  }
}

std::optional<Values> taken_branch(Rebuilder& rebuilder, const Graph& old, const Node& node) {
  const std::optional<Array> condition = rebuilder.graph().nodes[node.parents[0].node].value;
  if (!condition) return std::nullopt;
  const int branch = node.subgraphs[condition->get(0) != 0 ? 0 : 1];
  // The branches' formats may differ, and then the `If` converts them.
  const auto type_there = [&](Value output) { return type_of(old, output); };
  if (!std::ranges::equal(old.subgraphs[branch].outputs, node.types, {}, type_there)) return std::nullopt;
  return rebuilder.splice(branch, {}, node);
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return Rebuilder::rebuild(graph, [&](Rebuilder& rebuilder, Node& node, int) -> std::optional<Values> {
    if (node.kind == Node::Kind::if_else) return taken_branch(rebuilder, graph, node);
    const auto arrays =
        node.kind == Node::Kind::op ? constant_outputs(rebuilder.graph(), node) : std::nullopt;
    if (!arrays) return std::nullopt;
    Values weights;
    for (size_t i = 0; i < arrays->size(); ++i) {
      weights.push_back(rebuilder.add({.kind = Node::Kind::weight,
                                       .name = i == 0 ? node.name : formatted("{}#{}", node.name, i),
                                       .types = {node.types[i]},
                                       .value = (*arrays)[i],
                                       .scope = node.scope,
                                       .trace = node.trace}));
    }
    return weights;
  });
}

}  // namespace opsmith::detail
