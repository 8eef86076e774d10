#include <algorithm>

#include "opsmith/dsl/interpreter.h"
#include "opsmith/dsl/ir/stage.h"
#include "opsmith/dsl/shapes/known.h"
#include "opsmith/graph/passes.h"
#include "opsmith/graph/rebuild.h"

namespace opsmith::detail {
namespace {

/// About what the interpreter does in the time that a kernel takes to compile.
constexpr int64_t most_interpreted_points = 1 << 16;

std::optional<std::vector<Array>> known_outputs(const Node& node) {
  std::vector<Array> arrays;
  for (const TensorType& type : node.types) {
    const auto array = type.contents ? type.contents->as_array(type.dtype, type.shape) : std::nullopt;
    if (!array) return std::nullopt;
    arrays.push_back(*array);
  }
  return arrays;
}

std::optional<std::vector<Array>> interpreted_outputs(const Graph& graph, const Node& node) {
  const auto is_small = [](const TensorType& type) {
    return proves_at_most(type.shape.element_count(), most_interpreted_points);
  };
  if (!std::ranges::all_of(node.types, is_small)) return std::nullopt;
  // Quantised weights stay as they are, so that a product can see what they are made of.
  const auto is_quantised = [&](Value parent) {
    return !parent.is_absent() && type_of(graph, parent).dtype != boolean &&
           size_of(type_of(graph, parent).dtype) == 1 &&
           !proves_at_most(type_of(graph, parent).shape.element_count(), most_known_elements);
  };
  if (std::ranges::any_of(node.parents, is_quantised)) return std::nullopt;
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
    if (stage->as<Recurrence>() != nullptr) {
      return std::nullopt;  // Each of its stages would count once a step.
    }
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
  bool knows_more = false;
  Graph folded =
      Rebuilder::rebuild(graph, [&](Rebuilder& rebuilder, Node& node, int) -> std::optional<Values> {
        if (node.kind == Node::Kind::if_else) {
          std::optional<Values> taken = taken_branch(rebuilder, graph, node);
          knows_more |= taken.has_value();
          return taken;
        }
        if (node.kind != Node::Kind::op) return std::nullopt;
        std::optional<std::vector<Array>> arrays = known_outputs(node);
        if (!arrays) {
          arrays = interpreted_outputs(rebuilder.graph(), node);
          knows_more |= arrays && std::ranges::any_of(*arrays, [](const Array& array) {
                          return contents_of(array) != nullptr;
                        });
        }
        if (!arrays) return std::nullopt;
        Values weights;
        for (size_t i = 0; i < arrays->size(); ++i) {
          weights.push_back(rebuilder.add({.kind = Node::Kind::weight,
                                           .name = i == 0 ? node.name : formatted("{}#{}", node.name, i),
                                           .types = {node.types[i]},
                                           .value = (*arrays)[i],
                                           .scope = node.scope,
                                           .trace = node.trace,
                                           .origin = node.origin}));
        }
        return weights;
      });
  if (!knows_more) return folded;
  // Sizes that seemed to depend on data may be constants now.
  for (Node& node : folded.nodes) {
    if (!node.value && (node.kind != Node::Kind::parameter || node.owner != 0)) node.types.clear();
  }
  return with_inferred_types(folded);
}

}  // namespace opsmith::detail
