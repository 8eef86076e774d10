#include "opsmith/graph/nodes.h"

#include <algorithm>
#include <utility>

#include "opsmith/dsl/gradient.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/dsl/shapes/known.h"

namespace opsmith {

std::string to_string(const TensorType& type) {
  std::string text = to_string(type.dtype, type.shape);
  if (type.layout.ori_format != Format::ND) text += ":" + to_string(type.layout.ori_format);
  return type.layout.is_plain() ? text : text + ":" + to_string(type.layout.format);
}

namespace detail {

std::string operator_name(const Node& node) {
  constexpr const char* names[] = {"Parameter", "Weight", "", "Call", "If", "Loop"};
  if (node.kind != Node::Kind::op) return names[static_cast<int>(node.kind)];
  std::string name = node.op.substr(node.op.rfind(':') + 1);
  for (size_t order = 0; order < node.gradients.size(); ++order) name += "Grad";
  return name;
}

size_t cotangent_count(const Node& node) {
  size_t count = 0;
  for (const Node::Gradient& gradient : node.gradients) count += gradient.outputs.size();
  return count;
}

std::string source_of(const Node& node) {
  if (node.origin.empty()) return to_string(location_of(node));
  return node.scope.empty() ? node.origin : formatted("{}, from {}", node.origin, node.scope);
}

std::string label_of(const Node& node) { return formatted("node `{}` ({})", node.name, operator_name(node)); }

std::string name_of(const Graph& graph, Value value) {
  const std::string& name = graph.nodes[value.node].name;
  return value.output == 0 ? name : formatted("{}#{}", name, value.output);
}

std::vector<ResizedAxis> resized_axes(const Node& loop) {
  std::vector<ResizedAxis> axes;
  for (size_t i = 0; i < loop.resized.size(); ++i) {
    for (size_t axis = 0; axis < loop.resized[i].size(); ++axis) {
      if (!loop.resized[i][axis].empty()) axes.push_back({i, axis, loop.resized[i][axis]});
    }
  }
  return axes;
}

std::vector<std::vector<int>> members_of(const Graph& graph) {
  std::vector<std::vector<int>> members(graph.subgraphs.size());
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].kind != Node::Kind::parameter) members[graph.nodes[id].owner].push_back(id);
  }
  return members;
}

TensorType type_of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), tensor->layout, contents_of(tensor)};
}

TensorType without_contents(TensorType type) {
  type.contents = nullptr;
  return type;
}

Tensor placeholder_for(const TensorType& type, const std::string& name, Location location,
                       const std::vector<SizeRange>& range) {
  const Tensor plain = placeholder({.dtype = type.dtype,
                                    .format = type.layout.format,
                                    .range = range,
                                    .ori_shape = type.shape,
                                    .ori_format = type.layout.ori_format},
                                   name, location);
  Stage stage = *stage_of(plain);
  stage.body = Placeholder{type.contents};
  return make_tensor(std::move(stage));
}

size_t parent_position(const Tensor& placeholder) {
  return std::stoul(placeholder.name().substr(sizeof("input") - 1));
}

std::string size_prefix_for(const Node& node, std::optional<size_t> id) {
  constexpr size_t most_letters = 48;  // The end of a long path says the most.
  const std::string name = node.name.substr(node.name.size() - std::min(node.name.size(), most_letters));
  return as_identifier("size_of_" + name.substr(name.starts_with('/') ? 1 : 0)) +
         (id ? formatted("_{}", *id) : "");
}

namespace {
thread_local const FormulaWatch::Observer* formula_observer = nullptr;
}  // namespace

FormulaWatch::FormulaWatch(Observer observer)
    : observer_(std::move(observer)), outer_(std::exchange(formula_observer, &observer_)) {}

FormulaWatch::~FormulaWatch() { formula_observer = outer_; }

namespace {

/// The cotangents are the inputs from `next` on.
std::vector<Tensor> gradients_in(const NodeFormula& formula, const Node::Gradient& gradient, size_t& next,
                                 Location location) {
  const auto present = [](const std::optional<Tensor>& tensor) {
    if (!tensor) fail("got a gradient for an input that is absent or has none, expected one of floats");
    return *tensor;
  };
  std::vector<Tensor> outputs;
  std::vector<Tensor> cotangents;
  std::vector<Tensor> inputs;
  for (const int output : gradient.outputs) {
    outputs.push_back(formula.results.at(output));
    cotangents.push_back(present(formula.inputs.at(next++)));
  }
  inputs.reserve(gradient.inputs.size());
  for (const int input : gradient.inputs) inputs.push_back(present(formula.inputs.at(input)));
  std::vector<Tensor> results;
  std::ranges::transform(vjp(outputs, inputs, cotangents, location), std::back_inserter(results), present);
  return results;
}

}  // namespace

NodeFormula formula_of(const Node& node, const std::vector<std::optional<TensorType>>& parents,
                       Inquiry& inquiry) {
  const std::string label = label_of(node);
  const Location location = location_of(node);
  NodeFormula formula;
  for (const std::optional<TensorType>& type : parents) {
    const std::string name = formatted("input{}", formula.inputs.size());
    formula.inputs.push_back(type ? std::optional(placeholder_for(*type, name, location)) : std::nullopt);
  }
  const Operator op =
      blaming(location, label, [&] { return find_operator(node.op, Location::unknown(), node.opset); });
  const size_t input_count = parents.size() - std::min(parents.size(), cotangent_count(node));
  const Named<Tensor> inputs = blaming(location, label, [&] {
    return name_inputs(
        op, {formula.inputs.begin(), formula.inputs.begin() + static_cast<ptrdiff_t>(input_count)});
  });
  inquiry.symbol_prefix = node.size_prefix.empty() ? size_prefix_for(node, std::nullopt) : node.size_prefix;
  for (const auto& [name, input] : inputs) {
    if (op.options.op_mode != OpMode::static_shapes) break;
    for (const Dim& size : input.shape()) inquiry.wanted_size = inquiry.wanted_size + size;
  }
  try {
    const InquiryScope scope(inquiry);
    formula.results = apply_operator(op, inputs, node.attributes, node.impl_mode, location, label);
    size_t next = input_count;
    for (const Node::Gradient& gradient : node.gradients) {
      formula.results = gradients_in(formula, gradient, next, location);
    }
    formula.sources = inquiry.sources;
  } catch (const Error& error) {
    // A check or an operator that it called knows only its own name.
    if (std::string_view(error.message()).starts_with(label)) throw;
    fail_at(op.is_builtin() || !error.location().known() ? location : error.location(), "{}: {}", label,
            error.message());
  }
  for (const Tensor& stage : stages_of(formula.results)) {
    const auto is_stage = [&](const std::optional<Tensor>& input) { return input && input->is(stage); };
    if (stage->is_placeholder() && std::ranges::none_of(formula.inputs, is_stage)) {
      fail_in(node, "its formula reads the placeholder `{}` ({}), expected it to read only its inputs",
              stage.name(), stage.location());
    }
  }
  if (formula_observer != nullptr) (*formula_observer)(op, formula);
  return formula;
}

NodeFormula formula_of(const Graph& graph, const Node& node) {
  std::vector<std::optional<TensorType>> parents;
  parents.reserve(node.parents.size());
  for (const Value& parent : node.parents) {
    parents.push_back(parent.is_absent() ? std::nullopt : std::optional(type_of(graph, parent)));
  }
  Inquiry inquiry;
  return formula_of(node, parents, inquiry);
}

}  // namespace detail
}  // namespace opsmith
