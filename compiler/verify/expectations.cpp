// The part of `verify` that holds a model to something other than its own formulas.

#include <algorithm>

#include "opsmith/compiler/session/sample_feeds.h"
#include "opsmith/compiler/verify.h"
#include "opsmith/compiler/verify/comparing.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/graph/nodes.h"
#include "opsmith/runtime/exec/seeds.h"

namespace opsmith {

using namespace detail;

namespace {

/// Steering is left out, since the kernels and their names change with the outputs.
InferenceOptions exposing(InferenceOptions options, std::vector<std::string> names) {
  options.outputs = std::move(names);
  options.compile.schedules.clear();
  options.compile.save_graphs = 0;
  return options;
}

std::optional<Verification::Difference> first_difference(const InferenceSession& session, const Feeds& inputs,
                                                         const Feeds& expected,
                                                         const Expectation& tolerances) {
  std::vector<std::string> names;
  for (const auto& [name, array] : expected) names.push_back(name);
  const InferenceSession exposed(session.onnx_model(), exposing(session.options(), names),
                                 Location::unknown());
  const Feeds results = exposed.run(inputs, {}, {}, Location::unknown());
  const Graph graph = exposed.graph(inputs, Location::unknown());
  std::multimap<Value, std::string> in_order;
  for (size_t i = 0; i < graph.output_names.size(); ++i) {
    in_order.emplace(graph.subgraphs[0].outputs[i], graph.output_names[i]);
  }
  for (const auto& [value, name] : in_order) {
    if (!expected.contains(name)) continue;
    if (const auto detail =
            worst_difference(results.at(name), expected.at(name), tolerances.rtol, tolerances.atol)) {
      const Node& node = graph.nodes[value.node];
      return Verification::Difference{node.name, source_of(node),
                                      formatted("`{}`, from {}: {}", name, label_of(node), *detail)};
    }
  }
  return std::nullopt;
}

/// The model's outputs and those of each replaced instance, before the replacements.
Feeds original_values(const InferenceSession& session, const Feeds& inputs) {
  std::vector<std::string> names;
  for (const ReplacedNode& node : session.replaced_nodes()) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  InferenceOptions options = exposing(session.options(), names);
  options.replacements.clear();
  return blaming(Location::unknown(), "the original model, which it compares with", [&] {
    return InferenceSession(session.onnx_model(), options, Location::unknown())
        .run(inputs, {}, {}, Location::unknown());
  });
}

Verification held_to_expectation(const InferenceSession& session, Feeds inputs,
                                 const Expectation& expectation) {
  for (const auto& [name, tolerance] : {std::pair("rtol", expectation.rtol), {"atol", expectation.atol}}) {
    if (!(tolerance.value_or(0) >= 0)) fail("{}: got {}, expected 0 or more", name, tolerance.value_or(0));
  }
  Feeds expected = expectation.values;
  for (const ValueInfo& input : session.inputs()) {
    if (expected.contains(input.name) && !inputs.contains(input.name)) {
      inputs.insert(expected.extract(input.name));
    }
    if (!expected.empty() && !inputs.contains(input.name) && !expectation.values.contains(input.name)) {
      fail("input `{}` is missing, expected the one that the expected values came from", input.name);
    }
  }
  if (expected.empty() && !expectation.values.empty()) {
    fail("got expected values for only the model's inputs, expected one for another tensor");
  }
  inputs = completed(session, inputs);
  const auto from_expected =
      expected.empty() ? std::nullopt : first_difference(session, inputs, expected, expectation);

  const Graph graph = session.graph(inputs, Location::unknown());
  std::vector<Array> in_order;
  for (const int id : graph.subgraphs[0].parameters) in_order.push_back(inputs.at(graph.nodes[id].name));
  Verification result =
      verify(graph, in_order, session.options().compile, session.options().context, Location::unknown());
  result.from_expected = from_expected;
  result.expected_values = static_cast<int>(expected.size());
  if (!session.options().replacements.empty()) {
    const Feeds original = original_values(session, inputs);
    result.from_original = first_difference(session, inputs, original, expectation);
    result.original_values = static_cast<int>(original.size());
  }
  return result;
}

}  // namespace

Verification verify(const InferenceSession& session, const Feeds& inputs, const Expectation& expectation,
                    Location caller) {
  const OperatorScope as_it_was_opened(session.options().operators);
  const FixedSeed same_numbers;
  return called_from(caller, [&] { return held_to_expectation(session, inputs, expectation); });
}

}  // namespace opsmith
