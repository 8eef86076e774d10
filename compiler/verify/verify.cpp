#include "opsmith/compiler/verify.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "opsmith/compiler/lower/overrides.h"
#include "opsmith/compiler/verify/comparing.h"
#include "opsmith/graph/interpreter.h"
#include "opsmith/graph/passes.h"
#include "opsmith/runtime/exec/seeds.h"
#include "opsmith/runtime/session.h"

namespace opsmith {

using namespace detail;

namespace {

constexpr int64_t sample_size = 512;

/// Every position of a small array. Of a large one, both ends and a spread between.
std::vector<int64_t> sample_of(const std::vector<int64_t>& shape) {
  const int64_t size = Shape(shape).element_count().evaluate();
  std::vector<int64_t> positions(std::min(size, sample_size));
  std::iota(positions.begin(), positions.end(), 0);
  if (size <= sample_size) return positions;
  std::mt19937_64 random(size);
  for (int64_t& position : positions) {
    position = position < 16   ? position
               : position < 32 ? size + 15 - position
                               : static_cast<int64_t>(random() % size);
  }
  return positions;
}

/// The first element of `other` that differs. It has all those of `unfused`, or else those at `positions`.
std::optional<std::string> difference(const Array& unfused, const Array& other, const char* other_name,
                                      const std::vector<int64_t>* positions = nullptr) {
  if (positions != nullptr ? other.size() != std::ssize(*positions) : other.shape() != unfused.shape()) {
    return formatted("unfused it is {}, and {} {}", unfused, other_name, other);
  }
  const Number allowance = allowance_for(unfused);
  for (int64_t i = 0; i < other.size(); ++i) {
    const int64_t position = positions != nullptr ? (*positions)[i] : i;
    const Number a = unfused.get(position);
    const Number b = other.get(i);
    if (a == b || std::abs(a - b) <= allowance || (std::isnan(a) && std::isnan(b))) continue;
    return formatted("element {} of {} is {} unfused, and {} {}", position, unfused, Attribute(a),
                     Attribute(b), other_name);
  }
  return std::nullopt;
}

/// The entry graph's computed values that something reads.
std::set<Value> values_in_use(const Graph& graph) {
  std::set<Value> used;
  for (const Node& node : graph.nodes) used.insert(node.parents.begin(), node.parents.end());
  for (const Subgraph& subgraph : graph.subgraphs) {
    used.insert(subgraph.outputs.begin(), subgraph.outputs.end());
  }
  std::erase_if(used, [&](Value value) {
    if (value.is_absent()) return true;
    const Node& node = graph.nodes[value.node];
    return node.owner != 0 || node.value || node.kind == Node::Kind::parameter;
  });
  return used;
}

std::map<Value, Array> unfused_values(Graph graph, const std::vector<Array>& inputs, CompileOptions options,
                                      const Context& context) {
  const std::set<Value> used = values_in_use(graph);
  if (used.empty()) return {};
  graph.subgraphs[0].outputs.assign(used.begin(), used.end());
  graph.output_names.clear();
  for (const Value& value : used) graph.output_names.push_back(formatted("{}.{}", value.node, value.output));
  options.fusion = false;
  options.save_graphs = 0;
  options.schedules.clear();
  const Arrays arrays =
      Session(compile(graph, options, Location::unknown()), context).predict(inputs, Location::unknown());
  std::map<Value, Array> values;
  for (const Value& value : used) values.emplace(value, arrays[values.size()]);
  return values;
}

/// For each value that the fused model stores, how it differs, if it does.
std::map<Value, std::optional<std::string>> fused_differences(const Graph& graph,
                                                              const std::vector<Array>& inputs,
                                                              const std::map<Value, Array>& unfused,
                                                              const CompileOptions& options,
                                                              const Context& context) {
  std::map<std::string, Value> named;
  for (const auto& [value, array] : unfused) named.emplace(name_of(graph, value), value);
  std::map<Value, std::optional<std::string>> differences;
  const auto look_at_step = [&](const StepInfo& step) {
    for (const auto& [name, array] : step.outputs) {
      const auto value = named.find(name);
      if (value == named.end() || to_string(array) != to_string(unfused.at(value->second))) continue;
      differences[value->second] =
          difference(unfused.at(value->second), array, "fused");  // The last write counts.
    }
    return true;
  };
  const Arrays outputs = Session(compile(graph, options, Location::unknown()), context)
                             .predict(inputs, {}, look_at_step, Location::unknown());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value value = graph.subgraphs[0].outputs[i];
    if (unfused.contains(value)) differences[value] = difference(unfused.at(value), outputs[i], "fused");
  }
  return differences;
}

std::optional<int64_t> first_nan_in(const Array& array) {
  for (int64_t i = 0; is_float(array.dtype()) && i < array.size(); ++i) {
    if (std::isnan(array.get(i))) return i;
  }
  return std::nullopt;
}

std::optional<Verification::Difference> first_nan(const Graph& graph, const std::vector<Array>& inputs,
                                                  const std::map<Value, Array>& values) {
  for (const auto& [value, array] : values) {
    const std::optional<int64_t> position = first_nan_in(array);
    if (!position) continue;
    const Node& node = graph.nodes[value.node];
    std::string detail = formatted("{}, at {} of {}", label_of(node), indices_of(*position, array), array);
    for (const Value& parent : node.parents) {
      if (parent.is_absent()) continue;
      const std::vector<int>& parameters = graph.subgraphs[0].parameters;
      const auto place = std::ranges::find(parameters, parent.node);
      const std::optional<Array> given =
          place != parameters.end() ? inputs[place - parameters.begin()] : graph.nodes[parent.node].value;
      if (given && first_nan_in(*given)) {
        detail += formatted("; it reads one from `{}`", name_of(graph, parent));
      }
    }
    return Verification::Difference{node.name, source_of(node), detail};
  }
  return std::nullopt;
}

Verification verified(const Graph& source, const std::vector<Array>& inputs, CompileOptions options,
                      const Context& context) {
  const FixedSeed same_numbers;
  const Graph graph = remove_dead_nodes(
      inline_calls(with_inferred_types(with_input_shapes(source, std::exchange(options.shapes, {})))));
  GraphInterpreter interpreter(graph, inputs, {}, Location::unknown());
  options.feed_back.clear();
  const std::map<Value, Array> unfused = unfused_values(graph, inputs, options, context);
  const auto fused = fused_differences(graph, inputs, unfused, options, context);

  Verification result{.fused_values = static_cast<int>(fused.size()),
                      .first_nan = first_nan(graph, inputs, unfused)};
  for (size_t i = 0; i < inputs.size(); ++i) interpreter.set({graph.subgraphs[0].parameters[i]}, inputs[i]);
  const std::vector<int> members = members_of(graph)[0];
  for (const int id : members) {
    const Node& node = graph.nodes[id];
    const Arrays expected = interpreter.run_node(node, sample_of);
    if (node.value) interpreter.set({id}, expected[0]);
    for (auto entry = unfused.lower_bound({id}); entry != unfused.end() && entry->first.node == id; ++entry) {
      const auto& [value, array] = *entry;
      const std::vector<int64_t> positions = sample_of(array.shape());
      auto detail = difference(array, expected[value.output], "interpreted",
                               node.kind == Node::Kind::op ? &positions : nullptr);
      if (!detail && fused.contains(value)) detail = fused.at(value);
      if (detail) {
        result.difference = {node.name, source_of(node),
                             formatted("output {} of {}: {}", value.output, label_of(node), *detail)};
        return result;
      }
      ++result.interpreted_values;
      if (expected[value.output].size() < array.size()) ++result.sampled_values;
      interpreter.set(value, array);
    }
  }
  return result;
}

}  // namespace

Verification verify(const Graph& graph, const std::vector<Array>& inputs, const CompileOptions& options,
                    const Context& context, Location caller) {
  return blaming(caller, "verify", [&] { return verified(graph, inputs, options, context); });
}

std::string to_string(const Verification& verification) {
  std::string text;
  const auto add = [&](const char* lead, const std::optional<Verification::Difference>& found) {
    if (found) text += formatted("{} {}\n  in {}\n", lead, found->detail, found->source);
  };
  add("The first difference is in", verification.difference);
  add("The first difference from the original model is in", verification.from_original);
  add("The first difference from the expected values is in", verification.from_expected);
  if (verification) {
    text = formatted(
        "No node differs.\n  Unfused against the interpreter: {} values, {} of them at {} elements each\n"
        "  Fused against unfused: the {} values that it stores\n",
        verification.interpreted_values, verification.sampled_values, sample_size, verification.fused_values);
    if (verification.original_values > 0) {
      text += formatted("  Against the original model: {} values\n", verification.original_values);
    }
    if (verification.expected_values > 0) {
      text += formatted("  Against the expected values: {} values\n", verification.expected_values);
    }
  }
  add("The first NaN comes from", verification.first_nan);
  return text;
}

}  // namespace opsmith
