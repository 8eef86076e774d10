#include "opsmith/graph/rebuild.h"

#include <utility>

namespace opsmith::detail {

Graph Rebuilder::rebuild(const Graph& graph, const Rule& rule) {
  Rebuilder rebuilder(graph, rule);
  rebuilder.copy_subgraph(0);
  rebuilder.new_.output_names = graph.output_names;
  return std::move(rebuilder.new_);
}

Value Rebuilder::add(Node node) {
  node.owner = owner_;
  new_.nodes.push_back(std::move(node));
  return {static_cast<int>(new_.nodes.size()) - 1};
}

Values Rebuilder::splice(int subgraph, const Values& arguments, const Node& caller) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    images_[old_.subgraphs[subgraph].parameters[i]] = Values{arguments[i]};
  }
  const Node* outer = std::exchange(caller_, caller.kind == Node::Kind::call ? &caller : caller_);
  Values outputs = copy_members(subgraph);
  caller_ = outer;
  return outputs;
}

Value Rebuilder::image_of(Value value) const {
  if (value.is_absent()) return value;
  const Image& image = images_[value.node];
  return image.index() == 0 ? Value{std::get<int>(image), value.output}
                            : std::get<Values>(image).at(value.output);
}

Node Rebuilder::moved_here(int id) const {
  Node node = old_.nodes[id];
  node.owner = owner_;
  for (Value& parent : node.parents) parent = image_of(parent);
  if (caller_ == nullptr) return node;
  node.name = caller_->name + "/" + node.name;
  node.trace.insert(node.trace.end(), caller_->trace.begin(), caller_->trace.end());
  if (node.scope.empty()) node.scope = caller_->scope;
  if (!node.impl_mode) node.impl_mode = caller_->impl_mode;
  node.may_fuse &= caller_->may_fuse;
  return node;
}

int Rebuilder::copy_subgraph(int subgraph) {
  const auto id = static_cast<int>(new_.subgraphs.size());
  new_.subgraphs.push_back({.name = old_.subgraphs[subgraph].name, .parent = std::exchange(owner_, id)});
  for (const int parameter : old_.subgraphs[subgraph].parameters) {
    const int copy = add(moved_here(parameter)).node;
    images_[parameter] = copy;
    new_.subgraphs[id].parameters.push_back(copy);
  }
  const Values outputs = copy_members(subgraph);
  new_.subgraphs[id].outputs = outputs;
  owner_ = new_.subgraphs[id].parent;
  return id;
}

Values Rebuilder::copy_members(int subgraph) {
  for (const int id : members_[subgraph]) {
    Node node = moved_here(id);
    if (std::optional<Values> replacement = rule_(*this, node, id)) {
      images_[id] = std::move(*replacement);
      continue;
    }
    for (int& called : node.subgraphs) called = copy_subgraph(called);
    images_[id] = add(std::move(node)).node;
  }
  Values outputs = old_.subgraphs[subgraph].outputs;
  for (Value& output : outputs) output = image_of(output);
  return outputs;
}

}  // namespace opsmith::detail
