#include "opsmith/graph/builder.h"

#include <algorithm>
#include <utility>

#include "opsmith/graph/nodes.h"

namespace opsmith {

using namespace detail;

GraphBuilder::Scope::Scope(GraphBuilder& builder, const std::string& name, Location caller)
    : builder_(builder), outer_(builder.scope_) {
  builder.scope_ = outer_.empty() ? name : outer_ + "/" + name;
  builder.scope_lines_.insert(builder.scope_lines_.begin(), caller);
}

GraphBuilder::Scope::~Scope() {
  builder_.scope_ = outer_;
  builder_.scope_lines_.erase(builder_.scope_lines_.begin());
}

GraphBuilder::GraphBuilder(const std::string& name) { graph_.subgraphs[0].name = name; }

Value GraphBuilder::add(Node node, const NodeOptions& options, Location caller) {
  const std::string prefix = scope_.empty() || node.kind == Node::Kind::parameter ? "" : scope_ + "/";
  node.name = prefix + options.name;
  while (options.name.empty() && (node.name == prefix || named_.contains({current_, node.name}))) {
    node.name = formatted("{}{}_{}", prefix, operator_name(node), counts_[operator_name(node)]++);
  }
  const auto id = static_cast<int>(graph_.nodes.size());
  if (const auto [other, is_new] = named_.try_emplace({current_, node.name}, id); !is_new) {
    fail_at(caller, "got a second node named `{}`, expected only the one at {}", node.name,
            location_of(graph_.nodes[other->second]));
  }
  node.types = options.types;
  node.owner = current_;
  node.scope = scope_;
  node.trace = scope_lines_;
  node.trace.insert(node.trace.begin(), caller);
  if (node.kind == Node::Kind::parameter) graph_.subgraphs[current_].parameters.push_back(id);
  graph_.nodes.push_back(std::move(node));
  return {id};
}

Value GraphBuilder::input(const std::string& name, const Shape& shape, DType dtype, Location caller) {
  return described_input(name, {shape, dtype}, caller);
}

Value GraphBuilder::described_input(const std::string& name, const TensorDesc& desc, Location caller) {
  if (current_ != 0) {
    fail_at(caller, "input `{}`: got it inside a subgraph, expected it before, in the entry graph", name);
  }
  return add({.kind = Node::Kind::parameter, .range = desc.range},
             {name, {type_of(placeholder(desc, name, caller))}}, caller);
}

Value GraphBuilder::weight(const std::string& name, const Array& elements, Location caller) {
  const Array copy = elements.clone();
  return add({.kind = Node::Kind::weight, .value = copy}, {name, {{copy.dtype(), copy.shape()}}}, caller);
}

Value GraphBuilder::constant(Number value, DType dtype, Location caller) {
  if (!is_float(dtype) && convert(value, dtype) != value) {
    fail_at(caller, "constant: got {}, expected a value that {} holds", value, dtype);
  }
  return weight("", Array::of(dtype, {}, {value}), caller);
}

void GraphBuilder::output(const std::string& name, Value value, Location caller) {
  if (current_ != 0) {
    fail_at(caller, "output `{}`: got it inside a subgraph, expected the subgraph to return it", name);
  }
  if (std::ranges::count(graph_.output_names, name) > 0) {
    fail_at(caller, "got a second output named `{}`, expected each name once", name);
  }
  if (value.node < 0 || value.node >= std::ssize(graph_.nodes) || graph_.nodes[value.node].owner != 0) {
    fail_at(caller, "output `{}`: got node {}, expected a value of this builder's entry graph", name,
            value.node);
  }
  graph_.output_names.push_back(name);
  graph_.subgraphs[0].outputs.push_back(value);
}

Value GraphBuilder::call(const std::string& op, const Values& inputs, const Attributes& attributes,
                         const NodeOptions& options, Location caller) {
  return add({.op = op, .parents = inputs, .attributes = attributes}, options, caller);
}

GraphBuilder::Function GraphBuilder::function(const std::string& name,
                                              const std::vector<std::string>& parameters,
                                              const std::function<Values(const Values&)>& body,
                                              Location caller) {
  const auto id = static_cast<int>(graph_.subgraphs.size());
  graph_.subgraphs.push_back({.name = name, .parent = current_});
  const int outer = std::exchange(current_, id);
  try {
    Values arguments;
    for (const std::string& parameter : parameters) {
      arguments.push_back(add({.kind = Node::Kind::parameter}, {parameter}, caller));
    }
    const Values outputs = body(arguments);
    graph_.subgraphs[id].outputs = outputs;
  } catch (...) {
    current_ = outer;
    throw;
  }
  current_ = outer;
  return {id};
}

Value GraphBuilder::call(Function function, const Values& arguments, const NodeOptions& options,
                         Location caller) {
  return add({.kind = Node::Kind::call, .parents = arguments, .subgraphs = {function.subgraph}}, options,
             caller);
}

Value GraphBuilder::if_else(Value condition, const std::function<Values()>& if_true,
                            const std::function<Values()>& if_false, const NodeOptions& options,
                            Location caller) {
  const Function first = function("then", {}, [&](const Values&) { return if_true(); }, caller);
  const Function second = function("else", {}, [&](const Values&) { return if_false(); }, caller);
  return add(
      {.kind = Node::Kind::if_else, .parents = {condition}, .subgraphs = {first.subgraph, second.subgraph}},
      options, caller);
}

Value GraphBuilder::loop(Value max_turns, Value condition, const Values& carried,
                         const std::function<Values(Value, const Values&)>& body, const NodeOptions& options,
                         Location caller) {
  Node node{.kind = Node::Kind::loop, .parents = {max_turns, condition}};
  std::vector<std::string> parameters = {"turn"};
  for (const Value& value : carried) {
    parameters.push_back(formatted("carried{}", parameters.size() - 1));
    node.parents.push_back(value);
  }
  const auto turn = [&](const Values& arguments) {
    Values next = body(arguments[0], {arguments.begin() + 1, arguments.end()});
    if (next.empty() || !next[0].is_absent()) return next;
    if (max_turns.is_absent()) {
      fail_at(caller, "loop: got no most turns and no next condition, expected one: it would never end");
    }
    next[0] = constant(1, boolean, caller);
    return next;
  };
  node.subgraphs = {function("body", parameters, turn, caller).subgraph};
  return add(std::move(node), options, caller);
}

}  // namespace opsmith
