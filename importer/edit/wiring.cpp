#include "opsmith/importer/edit/wiring.h"

#include <algorithm>

#include "opsmith/importer/translate/translator.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith::detail {
namespace {

using proto::Text;

bool is_standard(const proto::Node& node, Text op) { return node.domain.empty() && node.op == op; }
bool reads_only_sizes(const proto::Node& node) {
  return is_standard(node, "Shape") || is_standard(node, "Size");
}

/// A module's parameter has its path as its name, unless the exporter has folded something into it.
Wiring::Kind kind_of(const proto::Tensor& tensor) {
  constexpr int most_axes = 8;
  double count = 1;
  for (const int64_t size : tensor.shape) count *= static_cast<double>(size);
  const bool may_be_sizes = tensor.element_type == ops::onnx::element_type_of(i64);
  const bool is_parameter = tensor.name.find('.') != Text::npos;
  return is_parameter || count > (may_be_sizes ? most_axes : 1) ? Wiring::Kind::weight
                                                                : Wiring::Kind::literal;
}

}  // namespace

std::string type_of(const proto::Node& node) {
  return formatted("{}{}{}", node.domain, node.domain.empty() ? "" : "::", node.op);
}

std::string label_of(const proto::Node& node) {
  return formatted("node `{}` ({})", name_for(node), type_of(node));
}

Wiring::Wiring(const OnnxFile& file, const proto::Graph& graph, const proto::Opsets& opsets,
               const Wiring* outer)
    : file(file), graph(graph), opsets(opsets), outer_(outer) {
  for (const ValueInfo& input : graph.inputs) kinds_[input.name] = Kind::data;
  for (const ValueInfo& output : graph.outputs) outputs_.insert(output.name);
  for (const proto::Tensor& tensor : graph.initializers) {
    initializers_[tensor.name] = &tensor;
    kinds_[tensor.name] = kind_of(tensor);
  }
  for (int position = 0; position < size(); ++position) {
    const proto::Node& each = node(position);
    add_reader(each, position);
    Kind made = Kind::literal;
    for (const Text input : each.inputs) {
      if (!input.empty() && !reads_only_sizes(each)) made = std::max(made, kind(input));
    }
    for (const auto& [name, attribute] : each.attributes) {
      if (const auto& tensor = attribute.tensor) made = std::max(made, kind_of(*tensor));
      if (attribute.graph) made = Kind::data;
    }
    for (const Text output : each.outputs) {
      if (output.empty()) continue;
      writers_[output] = position;
      kinds_[output] = made;
    }
  }
}

void Wiring::add_reader(const proto::Node& node, int position) {
  const auto add = [&](Text name) {
    std::vector<int>& all = readers_[name];
    if (all.empty() || all.back() != position) all.push_back(position);
  };
  std::ranges::for_each(node.inputs, add);
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    for (const proto::Node& inner : attribute.graph->nodes) add_reader(inner, position);
    for (const ValueInfo& output : attribute.graph->outputs) add(output.name);
  }
}

std::optional<int> Wiring::writer(Text name) const {
  const auto found = writers_.find(name);
  return found != writers_.end() ? std::optional(found->second) : std::nullopt;
}

const std::vector<int>& Wiring::readers(Text name) const {
  static const std::vector<int> none;
  const auto found = readers_.find(name);
  return found != readers_.end() ? found->second : none;
}

Wiring::Kind Wiring::kind(Text name) const {
  const auto found = kinds_.find(name);
  return found != kinds_.end() ? found->second : outer_ != nullptr ? outer_->kind(name) : Kind::data;
}

std::optional<Array> Wiring::constant(Text name) const {
  // An exporter that finds two equal constants makes one the `Identity` of the other.
  if (const std::optional<int> position = writer(name);
      position && is_standard(node(*position), "Identity") && node(*position).inputs.size() == 1) {
    name = node(*position).inputs[0];
  }
  if (initializers_.contains(name)) return file.array_of(*initializers_.at(name));
  if (const std::optional<int> position = writer(name)) {
    const proto::Node& source = node(*position);
    if (!is_standard(source, "Constant") || source.attributes.size() != 1) return std::nullopt;
    const auto& [key, attribute] = *source.attributes.begin();
    return attribute.reference.empty() ? std::optional(file.array_of(key, attribute)) : std::nullopt;
  }
  return outer_ != nullptr && !kinds_.contains(name) ? outer_->constant(name) : std::nullopt;
}

std::optional<std::string> Wiring::use_outside(Text name, const std::unordered_set<int>& members) const {
  if (name.empty()) return std::nullopt;
  for (const int reader : readers(name)) {
    if (!members.contains(reader) && !reads_only_sizes(node(reader))) return label_of(node(reader));
  }
  return outputs_.contains(name) ? std::optional("the graph's outputs") : std::nullopt;
}

}  // namespace opsmith::detail
