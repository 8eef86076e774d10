#include "opsmith/graph/interpreter.h"

#include <cstring>
#include <ranges>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/graph/passes.h"

namespace opsmith {

using namespace detail;

GraphInterpreter::GraphInterpreter(const Graph& graph, const Arrays& inputs, const Sizes& sizes,
                                   Location caller)
    : graph_(graph), caller_(caller), members_(members_of(graph)) {
  const std::vector<int>& parameters = graph.subgraphs[0].parameters;
  sizes_ = blaming(caller, "interpret", [&] {
    if (inputs.size() != parameters.size()) {
      fail("got {} arrays, expected {}", inputs.size(), parameters.size());
    }
    std::vector<Shape> shapes(inputs.size());
    std::vector<TypedArray> arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node& input = graph.nodes[parameters[i]];
      shapes[i] = stored_shape(input.types[0]);
      arguments.push_back({input.name, input.types[0].dtype, &shapes[i], &inputs[i]});
    }
    Sizes all = bind_sizes(arguments, sizes);
    all.emplace(run_number_symbol, 0);
    all.emplace(random_seed_symbol, 0);
    for (const int id : parameters) {
      const Node& input = graph.nodes[id];
      const Tensor ranged = placeholder_for(input.types[0], input.name, location_of(input), input.range);
      for (const SizeCheck& check : ranged->checks) enforce(check, all);
    }
    return all;
  });
}

Arrays GraphInterpreter::run_subgraph(int id, const Arrays& arguments) {
  const Subgraph& subgraph = graph_.subgraphs[id];
  for (size_t i = 0; i < arguments.size(); ++i) set({subgraph.parameters[i]}, arguments[i]);
  for (const int member : members_[id]) {
    const Arrays outputs = run_node(graph_.nodes[member]);
    for (int i = 0; i < std::ssize(outputs); ++i) set({member, i}, outputs[i]);
  }
  return arrays_of(subgraph.outputs);
}

Arrays GraphInterpreter::arrays_of(std::span<const Value> values) const {
  Arrays arrays;
  for (const Value& value : values) arrays.push_back(array_of(value));
  return arrays;
}

/// The last of a subgraph's outputs, in the formats that the node which ran it gives them.
Arrays GraphInterpreter::converted(const Arrays& outputs, int subgraph, const Node& node) const {
  Arrays arrays;
  for (size_t i = outputs.size() - node.types.size(); i < outputs.size(); ++i) {
    const Tensor source =
        placeholder_for(type_of(graph_, graph_.subgraphs[subgraph].outputs[i]), "output", location_of(node));
    Stage copy = Call("copy", location_of(node)).copy(source);
    copy.layout = node.types[arrays.size()].layout;
    arrays.push_back(interpret(make_tensor(copy), {{source, outputs[i]}}, sizes_, caller_));
  }
  return arrays;
}

Arrays GraphInterpreter::run_node(const Node& node, const Sampling& sampling) {
  if (node.value && node.kind == Node::Kind::weight) return {*node.value};
  if (node.kind == Node::Kind::call) return run_subgraph(node.subgraphs[0], arrays_of(node.parents));
  if (node.kind == Node::Kind::loop) return run_loop(node);
  if (node.kind == Node::Kind::if_else) {
    const int branch = node.subgraphs[array_of(node.parents[0]).get(0) != 0 ? 0 : 1];
    return converted(run_subgraph(branch, {}), branch, node);
  }
  const NodeFormula formula = formula_of(graph_, node);
  std::vector<Feed> feeds;
  for (size_t i = 0; i < node.parents.size(); ++i) {
    if (const std::optional<Tensor>& input = formula.inputs[i]) {
      feeds.push_back({*input, array_of(node.parents[i])});
    }
  }
  for (const auto& [tensor, symbols] : formula.sources) {
    const Array values = interpret(tensor, feeds, sizes_, caller_);
    for (int64_t i = 0; i < values.size(); ++i) {
      if (symbols[i].empty()) continue;
      if (values.get(i) < 0) fail_in(node, "got the size {:.0f}, expected at least 0", values.get(i));
      sizes_[symbols[i]] = static_cast<int64_t>(values.get(i));
    }
  }
  if (sampling) return interpret_some(formula.results, feeds, sizes_, sampling);
  return interpret(formula.results, feeds, sizes_, caller_);
}

Arrays GraphInterpreter::run_loop(const Node& node) {
  const Number max_trip_count = node.parents[0].is_absent() ? highest(i64) : array_of(node.parents[0]).get(0);
  bool goes_on = node.parents[1].is_absent() || array_of(node.parents[1]).get(0) != 0;
  Arrays carried = arrays_of(std::span(node.parents).subspan(2));
  Arrays stacks;
  for (const TensorType& type : std::span(node.types).last(node.stacked)) {
    stacks.emplace_back(type.dtype, type.shape.evaluate(sizes_));
  }
  const auto take_sizes = [&] {
    for (const auto& [i, axis, symbol] : resized_axes(node)) sizes_[symbol] = carried[i].shape()[axis];
  };
  take_sizes();
  for (int64_t iteration = 0; goes_on && iteration < max_trip_count; ++iteration) {
    carried.insert(carried.begin(), Array::of(i64, {}, {static_cast<Number>(iteration)}));
    const Arrays outputs = run_subgraph(node.subgraphs[0], carried);
    goes_on = outputs[0].get(0) != 0;
    carried = converted(outputs, node.subgraphs[0], node);
    for (const Array& stack : stacks | std::views::reverse) {
      const size_t bytes = carried.back().byte_size();
      std::memcpy(static_cast<std::byte*>(stack.bytes()) + (iteration * bytes), carried.back().bytes(),
                  bytes);
      carried.pop_back();
    }
    take_sizes();
  }
  carried.insert(carried.end(), stacks.begin(), stacks.end());
  return carried;
}

Arrays interpret(const Graph& graph, const Arrays& inputs, const Sizes& sizes, Location caller) {
  const Graph typed = with_inferred_types(graph);
  return GraphInterpreter(typed, inputs, sizes, caller).run_subgraph(0, inputs);
}

}  // namespace opsmith
