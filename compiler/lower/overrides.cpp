#include "opsmith/compiler/lower/overrides.h"

#include <algorithm>

#include "opsmith/dsl/ir/operator.h"
#include "opsmith/graph/nodes.h"

namespace opsmith::detail {
namespace {

/// Whether `key` is some of the parts between the slashes of the node's name.
bool is_named(const Node& node, const std::string& key) {
  return ("/" + node.name + "/").find("/" + key + "/") != std::string::npos;
}

bool is_of_type(const Node& node, const std::string& type) {
  return node.kind == Node::Kind::op && (node.op == type || node.op.ends_with("::" + type));
}

/// A type that this graph does not use is no mistake, if there is such an operator.
void check_name(const Graph& graph, const char* option, const std::string& key, bool may_be_node,
                bool may_be_type) {
  if (may_be_node &&
      std::ranges::any_of(graph.nodes, [&](const Node& node) { return is_named(node, key); })) {
    return;
  }
  std::vector<std::string> known;
  for (const Operator& op : may_be_type ? registered_operators() : std::vector<Operator>()) {
    if (key == op.name || key == op.options.domain + "::" + op.name) return;
    known.push_back(op.name);
  }
  for (const Node& node : graph.nodes) {
    if (may_be_node) known.push_back(node.name);
  }
  fail("{}: got `{}`, expected {}{}", option, key,
       !may_be_type  ? "a node"
       : may_be_node ? "an operator or a node"
                     : "an operator",
       spelling_advice(key, known));
}

ImplMode mode_of(const Node& node, const CompileOptions& options) {
  // The name that reaches furthest into the node's is the most particular.
  std::optional<std::pair<std::pair<size_t, size_t>, ImplMode>> best;
  for (const auto& [key, mode] : options.node_precision) {
    if (!is_named(node, key)) continue;
    const std::pair rank(("/" + node.name + "/").rfind("/" + key + "/") + key.size(), key.size());
    if (!best || best->first < rank) best = {rank, mode};
  }
  if (best) return best->second;
  if (node.impl_mode) return *node.impl_mode;
  for (const auto& [type, mode] : options.op_precision) {
    if (is_of_type(node, type)) return mode;
  }
  return options.impl_mode;
}

}  // namespace

Graph with_input_shapes(Graph graph, const std::map<std::string, Shape>& shapes) {
  if (shapes.empty()) return graph;
  std::map<std::string, Node*> inputs;
  std::vector<std::string> names;
  for (Node& node : graph.nodes) {
    if (node.kind == Node::Kind::parameter && node.owner == 0) {
      inputs[names.emplace_back(node.name)] = &node;
    } else if (node.kind != Node::Kind::weight) {
      node.types.clear();
    }
  }
  for (const auto& [name, shape] : shapes) {
    if (!inputs.contains(name)) fail("shapes: got the input `{}`, expected one of [{}]", name, joined(names));
    Node& input = *inputs[name];
    TensorType& type = input.types[0];
    if (shape.size() != type.shape.size()) {
      fail("shapes: `{}`: got {}, expected the rank of {}", name, shape, type.shape);
    }
    type = type_of(placeholder_for({type.dtype, shape, type.layout}, name, location_of(input), input.range));
  }
  return graph;
}

Graph with_node_options(Graph graph, const CompileOptions& options) {
  for (const auto& [type, mode] : options.op_precision) check_name(graph, "op_precision", type, false, true);
  for (const auto& [name, mode] : options.node_precision) {
    check_name(graph, "node_precision", name, true, false);
  }
  for (const std::string& key : options.no_fusion_for) check_name(graph, "no_fusion_for", key, true, true);
  for (Node& node : graph.nodes) {
    if (node.kind != Node::Kind::op) continue;
    node.impl_mode = mode_of(node, options);
    node.may_fuse = node.may_fuse &&
                    find_operator(node.op, location_of(node), node.opset).options.support_fusion &&
                    std::ranges::none_of(options.no_fusion_for, [&](const std::string& key) {
                      return is_of_type(node, key) || is_named(node, key);
                    });
  }
  return graph;
}

}  // namespace opsmith::detail
