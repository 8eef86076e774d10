// The checks that need no types.

#include <algorithm>
#include <set>

#include "opsmith/dsl/ir/operator.h"
#include "opsmith/graph/checker.h"
#include "opsmith/graph/nodes.h"

namespace opsmith {
namespace detail {
namespace {

using Kind = Node::Kind;

bool is_within(const Graph& graph, int inner, int outer) {
  while (inner > outer) inner = graph.subgraphs[inner].parent;
  return inner == outer;
}

/// A way from `from` through parents to `to`, with both ends; or nothing.
std::vector<std::string> path_between(const Graph& graph, int from, int to) {
  std::map<int, int> reached_from = {{from, -1}};
  for (std::vector<int> open = {from}; !open.empty() && !reached_from.contains(to);) {
    const int id = open.back();
    open.pop_back();
    for (const Value& parent : graph.nodes[id].parents) {
      const bool exists = parent.node >= 0 && parent.node < std::ssize(graph.nodes);
      if (exists && reached_from.emplace(parent.node, id).second) open.push_back(parent.node);
    }
  }
  std::vector<std::string> names;
  for (int id = to; reached_from.contains(id); id = reached_from[id]) names.push_back(graph.nodes[id].name);
  return names;
}

/// What is wrong with reading `value` in a subgraph, if anything.
std::optional<std::string> fault_of(const Graph& graph, Value value, int subgraph) {
  if (value.node < 0 || value.node >= std::ssize(graph.nodes) || value.output < 0) {
    return formatted("got output {} of node {}, expected a node from 0 to {}", value.output, value.node,
                     std::ssize(graph.nodes) - 1);
  }
  const Node& source = graph.nodes[value.node];
  if (is_within(graph, subgraph, source.owner)) return std::nullopt;
  return formatted(
      "got {}, which is inside the subgraph `{}`, expected a value of this one or of one around it",
      label_of(source), graph.subgraphs[source.owner].name);
}

void check_parents(const Graph& graph, int id) {
  const Node& node = graph.nodes[id];
  for (size_t i = 0; i < node.parents.size(); ++i) {
    const Value parent = node.parents[i];
    if (parent.is_absent() && (node.kind == Kind::op || (node.kind == Kind::loop && i < 2))) continue;
    if (const auto fault = fault_of(graph, parent, node.owner)) fail_in(node, "parent {}: {}", i, *fault);
    if (parent.node < id) continue;
    if (const std::vector<std::string> cycle = path_between(graph, parent.node, id); !cycle.empty()) {
      fail_in(node, "parent {}: got the cycle {} -> {}, expected no node to depend on itself", i,
              joined(cycle, " -> "), node.name);
    }
    fail_in(node, "parent {}: got {}, which comes later, expected parents to come first", i,
            label_of(graph.nodes[parent.node]));
  }
}

/// `last_node` is the last that each subgraph has or returns.
void check_subgraphs_of(const Graph& graph, int id, const std::vector<int>& last_node) {
  const Node& node = graph.nodes[id];
  const size_t expected = node.kind == Kind::if_else                           ? 2
                          : node.kind == Kind::call || node.kind == Kind::loop ? 1
                                                                               : 0;
  if (node.subgraphs.size() != expected) {
    fail_in(node, "got {} subgraphs, expected {}", node.subgraphs.size(), expected);
  }
  for (const int subgraph : node.subgraphs) {
    if (subgraph < 1 || subgraph >= std::ssize(graph.subgraphs)) {
      fail_in(node, "got subgraph {}, expected one from 1 to {}", subgraph, graph.subgraphs.size() - 1);
    }
    const Subgraph& called = graph.subgraphs[subgraph];
    if (last_node[subgraph] >= id) {
      fail_in(node,
              "got the subgraph `{}`, which ends after it or is part of a cycle, expected its nodes to come "
              "first",
              called.name);
    }
    if (!is_within(graph, node.owner, called.parent)) {
      fail_in(node, "got the subgraph `{}`, which is inside `{}`, expected one that can be seen from here",
              called.name, graph.subgraphs[called.parent].name);
    }
  }
}

void check_borders(const Graph& graph, int id) {
  const Subgraph& subgraph = graph.subgraphs[id];
  std::set<int> seen;
  for (const int parameter : subgraph.parameters) {
    if (parameter < 0 || parameter >= std::ssize(graph.nodes) ||
        graph.nodes[parameter].kind != Kind::parameter || graph.nodes[parameter].owner != id ||
        !seen.insert(parameter).second) {
      fail("subgraph `{}`: got node {} as a parameter, expected each of its own parameters once",
           subgraph.name, parameter);
    }
  }
  for (size_t i = 0; i < subgraph.outputs.size(); ++i) {
    const auto fault = fault_of(graph, subgraph.outputs[i], id);
    if (!fault) continue;
    const auto runs_it = [&](const Node& node) { return std::ranges::count(node.subgraphs, id) > 0; };
    const auto user = std::ranges::find_if(graph.nodes, runs_it);
    if (user != graph.nodes.end()) fail_in(*user, "subgraph `{}`, output {}: {}", subgraph.name, i, *fault);
    fail("subgraph `{}`, output {}: {}", subgraph.name, i, *fault);
  }
}

void check_entry(const Graph& graph) {
  const Subgraph& entry = graph.subgraphs[0];
  if (entry.outputs.empty()) fail("graph `{}`: got no outputs, expected at least one", entry.name);
  if (std::set(graph.output_names.begin(), graph.output_names.end()).size() != entry.outputs.size() ||
      graph.output_names.size() != entry.outputs.size()) {
    fail("graph `{}`: got the output names [{}], expected {} different ones", entry.name,
         joined(graph.output_names), entry.outputs.size());
  }
  std::set<std::string> names;
  for (const int id : entry.parameters) {
    const Node& input = graph.nodes[id];
    if (input.types.size() != 1) {
      fail_in(input, "got {} types, expected an input to declare its one", input.types.size());
    }
    if (!names.insert(input.name).second) {
      fail_in(input, "got a second input of that name, expected each name once");
    }
  }
}

void check_operator_inputs(const Node& node) {
  const Operator op = blaming(location_of(node), label_of(node),
                              [&] { return find_operator(node.op, Location::unknown(), node.opset); });
  size_t position = 0;
  for (const OpParameter& parameter : op.parameters) {
    if (!parameter.is_input()) continue;
    if (parameter.type.is_list) return;
    if (!parameter.type.is_optional &&
        (position >= node.parents.size() || node.parents[position].is_absent())) {
      fail_in(node, "the required input `{}` is missing; expected {}", parameter.name, op.signature());
    }
    ++position;
  }
  if (node.parents.size() > position + cotangent_count(node)) {
    fail_in(node, "got {} inputs, expected those of {}", node.parents.size(), op.signature());
  }
}

void check_call(const Graph& graph, const Node& node, const Subgraph& called, size_t arguments) {
  if (arguments != called.parameters.size()) {
    std::vector<std::string> names;
    names.reserve(called.parameters.size());
    for (const int parameter : called.parameters) names.push_back(graph.nodes[parameter].name);
    fail_in(node, "got {} arguments, expected {} for the subgraph {}({})", arguments, names.size(),
            called.name, joined(names));
  }
  if (called.outputs.empty()) {
    fail_in(node, "got no outputs from the subgraph `{}`, expected at least one", called.name);
  }
}

}  // namespace

void check_ids(const Graph& graph) {
  if (graph.subgraphs.empty()) fail("got a graph with no subgraphs, expected the entry graph");
  for (int id = 0; id < std::ssize(graph.subgraphs); ++id) {
    const Subgraph& subgraph = graph.subgraphs[id];
    if (id == 0 ? subgraph.parent != -1 : subgraph.parent < 0 || subgraph.parent >= id) {
      fail("subgraph `{}`: got the parent {}, expected an earlier subgraph, or -1 for the first",
           subgraph.name, subgraph.parent);
    }
  }
  std::vector<int> last_node(graph.subgraphs.size(), -1);
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (node.owner < 0 || node.owner >= std::ssize(graph.subgraphs)) {
      fail_in(node, "got the owner {}, expected a subgraph from 0 to {}", node.owner,
              graph.subgraphs.size() - 1);
    }
    if (node.kind == Kind::parameter && std::ranges::count(graph.subgraphs[node.owner].parameters, id) == 0) {
      fail_in(node, "it is missing from the parameters of `{}`, expected it there",
              graph.subgraphs[node.owner].name);
    }
    if (node.kind == Kind::weight && !node.value) fail_in(node, "got no value, expected its elements");
    last_node[node.owner] = id;
  }
  for (int id = 0; id < std::ssize(graph.subgraphs); ++id) {
    check_borders(graph, id);
    for (const Value& output : graph.subgraphs[id].outputs) {
      last_node[id] = std::max(last_node[id], output.node);
    }
  }
  check_entry(graph);

  std::vector<size_t> nesting(graph.subgraphs.size());
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    check_parents(graph, id);
    check_subgraphs_of(graph, id, last_node);
    for (const int subgraph : node.subgraphs) {
      nesting[node.owner] = std::max(nesting[node.owner], nesting[subgraph] + 1);
    }
    if (nesting[node.owner] > max_nesting) {
      fail_in(node, "got subgraphs nested more than {0} deep, expected at most {0}", max_nesting);
    }
  }
}

void check_parent_count(const Graph& graph, const Node& node) {
  const size_t count = node.parents.size();
  const auto subgraph = [&](size_t i) -> const Subgraph& { return graph.subgraphs[node.subgraphs[i]]; };
  switch (node.kind) {
    case Kind::op: check_operator_inputs(node); break;
    case Kind::call: check_call(graph, node, subgraph(0), count); break;
    case Kind::if_else:
      if (count != 1) fail_in(node, "got {} parents, expected only the condition", count);
      check_call(graph, node, subgraph(0), 0);
      check_call(graph, node, subgraph(1), 0);
      if (subgraph(0).outputs.size() != subgraph(1).outputs.size()) {
        fail_in(node, "got {} and {} outputs from its branches, expected as many from each",
                subgraph(0).outputs.size(), subgraph(1).outputs.size());
      }
      break;
    case Kind::loop:
      if (count < 2 || node.stacked < 0 || count + node.stacked < 3) {
        fail_in(node, "got {} parents, expected the most turns, a condition and a carried value or more",
                count);
      }
      check_call(graph, node, subgraph(0), count - 1);
      if (subgraph(0).outputs.size() != count - 1 + node.stacked) {
        fail_in(node, "got {} outputs from its body, expected {}: the condition, then each carried value",
                subgraph(0).outputs.size(), count - 1 + node.stacked);
      }
      break;
    default:
      if (count != 0) fail_in(node, "got {} parents, expected none", count);
  }
}

}  // namespace detail

void check_structure(const Graph& graph) {
  detail::check_ids(graph);
  for (const Node& node : graph.nodes) detail::check_parent_count(graph, node);
}

}  // namespace opsmith
