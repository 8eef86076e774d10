#include "opsmith/dsl/interpreter.h"

#include "opsmith/dsl/call.h"
#include "opsmith/graph/passes.h"

namespace opsmith {

using namespace detail;

namespace {

using Arrays = std::vector<Array>;

class GraphInterpreter {
 public:
  GraphInterpreter(const Graph& graph, Sizes sizes, Location caller)
      : graph_(graph),
        sizes_(std::move(sizes)),
        caller_(caller),
        members_(members_of(graph)),
        values_(graph.nodes.size()) {}

  Arrays run_subgraph(int id, const Arrays& arguments) {
    const Subgraph& subgraph = graph_.subgraphs[id];
    for (size_t i = 0; i < arguments.size(); ++i) values_[subgraph.parameters[i]] = {arguments[i]};
    for (const int member : members_[id]) values_[member] = run_node(graph_.nodes[member]);
    return arrays_of(subgraph.outputs);
  }

 private:
  const Array& array_of(Value value) const { return values_[value.node][value.output]; }

  Arrays arrays_of(std::span<const Value> values) const {
    Arrays arrays;
    for (const Value& value : values) arrays.push_back(array_of(value));
    return arrays;
  }

  /// The last of a subgraph's outputs, in the formats that the node which ran it gives them.
  Arrays converted(const Arrays& outputs, int subgraph, const Node& node) const {
    Arrays arrays;
    for (size_t i = outputs.size() - node.types.size(); i < outputs.size(); ++i) {
      const Tensor source = placeholder_for(type_of(graph_, graph_.subgraphs[subgraph].outputs[i]), "output",
                                            location_of(node));
      Stage copy = Call("copy", location_of(node)).copy(source);
      copy.layout = node.types[arrays.size()].layout;
      arrays.push_back(interpret(make_tensor(copy), {{source, outputs[i]}}, sizes_, caller_));
    }
    return arrays;
  }

  Arrays run_node(const Node& node) {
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
    return interpret(formula.results, feeds, sizes_, caller_);
  }

  Arrays run_loop(const Node& node) {
    const Number most_turns = node.parents[0].is_absent() ? highest(i64) : array_of(node.parents[0]).get(0);
    bool goes_on = node.parents[1].is_absent() || array_of(node.parents[1]).get(0) != 0;
    Arrays carried = arrays_of(std::span(node.parents).subspan(2));
    for (int64_t turn = 0; goes_on && turn < most_turns; ++turn) {
      carried.insert(carried.begin(), Array::of(i64, {}, {static_cast<Number>(turn)}));
      const Arrays outputs = run_subgraph(node.subgraphs[0], carried);
      goes_on = outputs[0].get(0) != 0;
      carried = converted(outputs, node.subgraphs[0], node);
    }
    return carried;
  }

  const Graph& graph_;
  Sizes sizes_;
  Location caller_;
  std::vector<std::vector<int>> members_;
  std::vector<Arrays> values_;
};

}  // namespace

Arrays interpret(const Graph& graph, const Arrays& inputs, const Sizes& sizes, Location caller) {
  const Graph typed = with_inferred_types(graph);
  const std::vector<int>& parameters = typed.subgraphs[0].parameters;
  const Sizes bound = blaming(caller, "interpret", [&] {
    if (inputs.size() != parameters.size()) {
      fail("got {} arrays, expected {}", inputs.size(), parameters.size());
    }
    std::vector<Shape> shapes(inputs.size());
    std::vector<TypedArray> arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node& input = typed.nodes[parameters[i]];
      shapes[i] = stored_shape(input.types[0]);
      arguments.push_back({input.name, input.types[0].dtype, &shapes[i], &inputs[i]});
    }
    Sizes all = bind_sizes(arguments, sizes);
    for (const int id : parameters) {
      const Node& input = typed.nodes[id];
      const Tensor ranged = placeholder_for(input.types[0], input.name, location_of(input), input.range);
      for (const SizeCheck& check : ranged->checks) enforce(check, all);
    }
    return all;
  });
  return GraphInterpreter(typed, bound, caller).run_subgraph(0, inputs);
}

}  // namespace opsmith
