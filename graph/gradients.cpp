// Each node between the wanted values and the outputs gets one backward node, whose formula is the `vjp` of
// its own: see `Node::gradients`.

#include "opsmith/graph/gradients.h"

#include <algorithm>

#include "opsmith/graph/passes.h"

namespace opsmith {

using namespace detail;

namespace {

class GraphDifferentiator {
 public:
  explicit GraphDifferentiator(const Graph& graph)
      : graph_(inline_calls(with_inferred_types(graph))), depends_(graph_.nodes.size()) {}

  Graph run(const std::vector<std::string>& names, Location caller) {
    const int forward_count = static_cast<int>(graph_.nodes.size());
    Values wanted;
    for (const std::string& name : names) {
      depends_[wanted.emplace_back(value_named(name, caller)).node] = true;
    }
    note_what_depends();
    const Values outputs = graph_.subgraphs[0].outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorType type = type_of(graph_, outputs[i]);
      if (!is_float(type.dtype)) continue;
      const Value cotangent =
          add({.kind = Node::Kind::parameter,
               .name = graph_.output_names[i] + "_cotangent",
               .types = {{type.dtype, type.shape, {type.layout.ori_format, type.layout.ori_format}}},
               .trace = {caller}});
      graph_.subgraphs[0].parameters.push_back(cotangent.node);
      send(outputs[i], cotangent);
    }
    for (int id = forward_count; id-- > 0;) add_backward_node(id);
    for (size_t i = 0; i < names.size(); ++i) {
      graph_.output_names.push_back(names[i] + "_gradient");
      const Value gradient = cotangents_.contains(wanted[i])
                                 ? cotangents_.at(wanted[i])
                                 : add({.name = names[i] + "/zeros",
                                        .op = formatted("{}::ZerosLike", builtin_domain),
                                        .parents = {wanted[i]},
                                        .trace = {caller}});
      graph_.subgraphs[0].outputs.push_back(gradient);
    }
    return with_inferred_types(graph_);
  }

 private:
  Value value_named(const std::string& name, Location caller) const {
    for (int id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.name != name || node.owner != 0 || (node.kind != Node::Kind::parameter && !node.value)) {
        continue;
      }
      if (!is_float(node.types[0].dtype)) {
        fail_at(caller, "differentiate: `{}`: got {}, which has no gradient, expected floats", name,
                node.types[0]);
      }
      return {id};
    }
    fail_at(caller, "differentiate: got the name `{}`, expected that of an input or a weight", name);
  }

  bool depends(Value value) const {
    return !value.is_absent() && depends_[value.node] && is_float(type_of(graph_, value).dtype);
  }

  void note_what_depends() {
    std::vector<bool> subgraphs(graph_.subgraphs.size());
    const auto value_depends = [&](Value value) { return depends(value); };
    for (size_t id = 0; id < depends_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      const auto reads_within = [&](int subgraph) {
        return subgraphs[subgraph] || std::ranges::any_of(graph_.subgraphs[subgraph].outputs, value_depends);
      };
      if (std::ranges::any_of(node.parents, value_depends) ||
          std::ranges::any_of(node.subgraphs, reads_within)) {
        depends_[id] = subgraphs[node.owner] = true;
      }
    }
  }

  Value add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return {static_cast<int>(graph_.nodes.size()) - 1};
  }

  /// A node of the backward pass that is put down to `forward`.
  static Node behind(const Node& forward, const char* suffix) {
    return {.name = formatted("{}/{}", forward.name, suffix),
            .impl_mode = forward.impl_mode,
            .scope = forward.scope,
            .trace = forward.trace,
            .origin = forward.origin};
  }

  void send(Value target, Value cotangent) {
    const auto [known, is_new] = cotangents_.emplace(target, cotangent);
    if (is_new) return;
    Node sum = behind(graph_.nodes[target.node], "cotangent");
    sum.op = formatted("{}::Add", builtin_domain);
    sum.parents = {known->second, cotangent};
    known->second = add(sum);
  }

  void add_backward_node(int id) {
    const Node forward = graph_.nodes[id];
    if (!depends_[id] || (forward.parents.empty() && forward.subgraphs.empty())) return;
    Node node = behind(forward, "gradient");
    node.parents = forward.parents;
    Node::Gradient gradient;
    for (int output = 0; output < std::ssize(forward.types); ++output) {
      if (!cotangents_.contains({id, output})) continue;
      gradient.outputs.push_back(output);
      node.parents.push_back(cotangents_.at({id, output}));
    }
    if (gradient.outputs.empty()) return;
    if (forward.kind != Node::Kind::op) {
      fail_in(forward, "got a gradient through control flow, expected `select` or `scan` in an operator");
    }
    for (int input = 0; input < std::ssize(forward.parents); ++input) {
      if (depends(forward.parents[input])) gradient.inputs.push_back(input);
    }
    std::tie(node.op, node.opset, node.attributes) = std::tie(forward.op, forward.opset, forward.attributes);
    node.gradients = forward.gradients;
    node.gradients.push_back(gradient);
    const Value made = add(node);
    for (int i = 0; i < std::ssize(gradient.inputs); ++i) send(forward.parents[gradient.inputs[i]], made[i]);
  }

  Graph graph_;
  std::vector<bool> depends_;  // By forward node, on what is wanted.
  std::map<Value, Value> cotangents_;
};

}  // namespace

Graph differentiate(const Graph& graph, const std::vector<std::string>& names, Location caller) {
  return GraphDifferentiator(graph).run(names, caller);
}

}  // namespace opsmith
