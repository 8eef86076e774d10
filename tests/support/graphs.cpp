#include "support/graphs.h"

#include <cmath>

namespace opsmith::testing {
namespace {

std::string difference(const Array& got, const Array& expected, double tolerance) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    return "got " + to_string(got) + ", expected " + to_string(expected);
  }
  Number largest = 1;
  for (const Number value : values_of(expected)) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  for (int64_t i = 0; i < got.size(); ++i) {
    const Number a = got.get(i);
    const Number b = expected.get(i);
    if (a == b || (std::isnan(a) && std::isnan(b)) ||
        (is_float(got.dtype()) && std::abs(a - b) <= tolerance * largest)) {
      continue;
    }
    return "element " + std::to_string(i) + ": got " + to_string(Attribute(a)) + ", expected " +
           to_string(Attribute(b));
  }
  return "";
}

}  // namespace

std::vector<Array> inputs_for(const Model& model, const Sizes& sizes, Data data) {
  std::vector<Array> inputs;
  for (const Parameter& input : model.inputs()) {
    inputs.push_back(make_data(input.dtype, input.shape.evaluate(sizes), data, inputs.size() + 1));
  }
  return inputs;
}

Graph graph_of(const std::function<Values(GraphBuilder&)>& body) {
  GraphBuilder g;
  int count = 0;
  for (const Value& value : body(g)) g.output("y" + std::to_string(count++), value);
  return g.graph();
}

::testing::AssertionResult fuses_rightly(const Graph& graph, const GraphTrial& trial) {
  CompileOptions options = checked(trial.options);
  const Model fused = compile(graph, options);
  options.fusion = false;
  const Model unfused = compile(graph, options);
  const auto failure = [&] { return ::testing::AssertionFailure() << to_string(explain(fused)); };
  if (trial.kernels >= 0 && fused.kernel_count() != trial.kernels) {
    return failure() << "expected " << trial.kernels << " kernels";
  }
  for (const Explanation::Launch& kernel : explain(unfused).kernels) {
    if (kernel.nodes.size() > 1) return failure() << kernel.name << " spans nodes with fusion off";
  }

  const auto types = infer_shapes(graph);
  Session sessions[] = {Session(fused), Session(unfused)};
  for (const Sizes& sizes : trial.sizes) {
    const std::vector<Array> inputs = inputs_for(fused, sizes, trial.data);
    const std::vector<Array> expected = interpret(graph, inputs);
    const std::vector<Array> together = sessions[0].predict(inputs);
    const std::vector<Array> apart = sessions[1].predict(inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      const Value output = graph.subgraphs[0].outputs[i];
      const TensorType& type = types[output.node][output.output];
      if (stored_shape(type.shape, type.dtype, type.layout).evaluate(sizes) != expected[i].shape()) {
        return failure() << "the interpreter gave " << to_string(expected[i]) << " for " << to_string(type);
      }
      for (const auto& [name, text] :
           {std::pair("fused", difference(together[i], expected[i], trial.tolerance)),
            {"unfused", difference(apart[i], expected[i], trial.tolerance)},
            {"fused against unfused",
             difference(together[i], apart[i], trial.same_bits ? 0 : trial.tolerance)}}) {
        if (!text.empty()) {
          return failure() << name << ", output " << i << " (" << to_string(expected[i]) << "), " << text;
        }
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace opsmith::testing
