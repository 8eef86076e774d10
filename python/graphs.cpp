// What `opsmith.GraphBuilder` stands on. A value passes as the numbers of its node and its output.

#include "arrays.h"
#include "calls.h"
#include "opsmith/graph/builder.h"
#include "opsmith/graph/gradients.h"

namespace opsmith::python {
namespace {

using Builder = std::shared_ptr<GraphBuilder>;
using Numbers = std::pair<int, int>;
using Declared = std::vector<std::pair<Shape, DType>>;

nb::object held(std::any value) { return nb::cast(Opaque{std::move(value)}); }
GraphBuilder& builder_in(nb::handle graph) { return **held_by<Builder>(graph); }
nb::object numbers_of(Value value) { return tuple_of(value.node, value.output); }
Value value_of(const Numbers& numbers) { return {numbers.first, numbers.second}; }

Values values_of(const std::vector<Numbers>& list) {
  Values values(list.size());
  std::ranges::transform(list, values.begin(), value_of);
  return values;
}

NodeOptions node_options(const std::string& name, const Declared& types) {
  NodeOptions options{name};
  for (const auto& [shape, dtype] : types) options.types.push_back({dtype, shape});
  return options;
}

Values results_of(nb::handle body, const Values& arguments) {
  nb::list given;
  for (const Value& argument : arguments) given.append(numbers_of(argument));
  return values_of(from_python<std::vector<Numbers>>(body(given)));
}

}  // namespace

const Graph& graph_in(nb::handle graph) { return builder_in(graph).graph(); }

void add_graphs(Calls& calls) {
  using nb::handle;
  using Inputs = std::vector<Numbers>;
  using Text = std::string;
  calls.add("_GraphBuilder", [](const Text& name) { return held(std::make_shared<GraphBuilder>(name)); });
  calls.add("_differentiate", [](handle g, const std::vector<Text>& names, Location caller) {
    return held(std::make_shared<GraphBuilder>(differentiate(graph_in(g), names, caller)));
  });
  calls.add("_scope", [](handle g, const Text& name, Location caller) {
    return held(std::make_shared<GraphBuilder::Scope>(builder_in(g), name, caller));
  });
  calls.add("_input", [](handle g, const Text& name, const Shape& shape, DType dtype, Location caller) {
    return numbers_of(builder_in(g).input(name, shape, dtype, caller));
  });
  calls.add("_described_input", [](handle g, const Text& name, const TensorDesc& desc, Location caller) {
    return numbers_of(builder_in(g).described_input(name, desc, caller));
  });
  calls.add("_weight", [](handle g, const Text& name, handle elements, Location caller) {
    Borrowings borrowings;
    return numbers_of(builder_in(g).weight(name, borrowings.to_read(elements, name, f32), caller));
  });
  calls.add("_GraphBuilder.constant", [](handle g, Number value, DType dtype, Location caller) {
    return numbers_of(builder_in(g).constant(value, dtype, caller));
  });
  calls.add("_output", [](handle g, const Text& name, const Numbers& value, Location caller) {
    builder_in(g).output(name, value_of(value), caller);
  });
  calls.add("_call", [](handle g, handle op, const Inputs& inputs, const Attributes& attributes,
                        const Text& name, const Declared& types, Location caller) {
    const NodeOptions options = node_options(name, types);
    GraphBuilder& builder = builder_in(g);
    return numbers_of(
        PyLong_Check(op.ptr())
            ? builder.call(GraphBuilder::Function{from_python<int>(op)}, values_of(inputs), options, caller)
            : builder.call(from_python<Text>(op), values_of(inputs), attributes, options, caller));
  });
  calls.add("_function", [](handle g, const Text& name, const std::vector<Text>& parameters, handle body,
                            Location caller) {
    const auto run = [&](const Values& arguments) { return results_of(body, arguments); };
    return builder_in(g).function(name, parameters, run, caller).subgraph;
  });
  calls.add("_if_else", [](handle g, const Numbers& condition, handle if_true, handle if_false,
                           const Text& name, const Declared& types, Location caller) {
    return numbers_of(builder_in(g).if_else(
        value_of(condition), [&] { return results_of(if_true, {}); },
        [&] { return results_of(if_false, {}); }, node_options(name, types), caller));
  });
  calls.add("_loop", [](handle g, const Numbers& most, const Numbers& condition, const Inputs& carried,
                        handle body, const Text& name, const Declared& types, Location caller) {
    const auto run = [&](Value turn, Values values) {
      values.insert(values.begin(), turn);
      return results_of(body, values);
    };
    return numbers_of(builder_in(g).loop(value_of(most), value_of(condition), values_of(carried), run,
                                         node_options(name, types), caller));
  });
}

}  // namespace opsmith::python
