#include "opsmith/graph/passes.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "opsmith/dsl/shapes/known.h"
#include "opsmith/graph/checker.h"
#include "opsmith/graph/rebuild.h"

namespace opsmith::detail {
namespace {

using Kind = Node::Kind;

/// Whether its types mention a size that it takes from data. Another node's would have another name.
bool has_own_sizes(const Node& node) {
  const auto is_own = [&](const std::string& symbol) { return symbol.starts_with(node.size_prefix + "_"); };
  return std::ranges::any_of(node.types, [&](const TensorType& type) {
    return (type.contents && std::ranges::any_of(type.contents->symbols(), is_own)) ||
           std::ranges::any_of(type.shape,
                               [&](const Dim& size) { return std::ranges::any_of(size.symbols(), is_own); });
  });
}

/// Equal nodes have equal keys. Empty for a node that is never merged.
std::string merging_key(const Node& node) {
  constexpr size_t most_bytes = 256;
  if (node.value && node.value->byte_size() <= most_bytes) {
    return formatted(
        "{} {}", node.types[0],
        std::string_view(static_cast<const char*>(node.value->bytes()), node.value->byte_size()));
  }
  if (node.kind != Kind::op || has_own_sizes(node)) return "";
  std::string key = formatted("{} {}", node.op, node.opset);
  for (const Value& parent : node.parents) key += formatted(" {}.{}", parent.node, parent.output);
  for (const auto& [outputs, inputs] : node.gradients) {
    key += formatted(" d[{}]/d[{}]", joined(outputs), joined(inputs));
  }
  for (const auto& [name, value] : node.attributes) key += formatted(" {}={}", name, value);
  return key;
}

Values outputs_of(const Graph& graph, int id) {
  Values values;
  for (int output = 0; output < std::ssize(graph.nodes[id].types); ++output) values.push_back({id, output});
  return values;
}

}  // namespace

Graph with_inferred_types(const Graph& graph, const std::filesystem::path& save_graphs_path) {
  NodeTypes types = infer_shapes(graph, save_graphs_path);
  std::vector<int> uses(graph.subgraphs.size());
  for (const Node& node : graph.nodes) {
    for (const int subgraph : node.subgraphs) ++uses[subgraph];
  }
  Graph typed = graph;
  if (!std::all_of(uses.begin() + 1, uses.end(), [](int count) { return count == 1; })) {
    typed = Rebuilder::rebuild(graph, [](Rebuilder&, Node&, int) { return std::nullopt; });
    types = infer_shapes(typed);
  }
  for (size_t id = 0; id < types.size(); ++id) {
    typed.nodes[id].types = std::move(types[id]);
    if (typed.nodes[id].size_prefix.empty()) {
      typed.nodes[id].size_prefix = size_prefix_for(typed.nodes[id], id);
    }
  }
  return typed;
}

Graph inline_calls(const Graph& graph) {
  return Rebuilder::rebuild(graph, [](Rebuilder& rebuilder, Node& node, int) -> std::optional<Values> {
    if (node.kind != Kind::call) return std::nullopt;
    return rebuilder.splice(node.subgraphs[0], node.parents, node);
  });
}

Graph hoist_loop_invariants(const Graph& graph) {
  Graph hoisted = graph;
  std::map<Value, Value> replaced;
  const auto follow = [&](Value& value) {
    // An output that only has a new number is not looked up again.
    for (int node = -1; value.node != node && replaced.contains(value);) {
      node = std::exchange(value, replaced.at(value)).node;
    }
  };
  for (int id = 0; id < std::ssize(hoisted.nodes); ++id) {
    Node& loop = hoisted.nodes[id];
    if (loop.kind != Kind::loop) continue;
    Subgraph& body = hoisted.subgraphs[loop.subgraphs[0]];
    const int outputs = static_cast<int>(loop.types.size());
    for (int output = 0, kept = 0; output < outputs; ++output) {
      const bool is_invariant = output < outputs - loop.stacked &&
                                body.outputs[kept + 1] == Value{body.parameters[kept + 1]} &&
                                type_of(graph, loop.parents[kept + 2]) == loop.types[kept];
      if (!is_invariant) {
        replaced[{id, output}] = {id, kept++};
        continue;
      }
      replaced[{id, output}] = replaced[body.outputs[kept + 1]] = loop.parents[kept + 2];
      loop.parents.erase(loop.parents.begin() + kept + 2);
      if (kept < std::ssize(loop.resized)) loop.resized.erase(loop.resized.begin() + kept);
      loop.types.erase(loop.types.begin() + kept);
      body.parameters.erase(body.parameters.begin() + kept + 1);
      body.outputs.erase(body.outputs.begin() + kept + 1);
    }
  }
  for (Node& node : hoisted.nodes) std::ranges::for_each(node.parents, follow);
  for (Subgraph& subgraph : hoisted.subgraphs) std::ranges::for_each(subgraph.outputs, follow);
  return hoisted;
}

Graph merge_common_subexpressions(const Graph& graph) {
  std::unordered_multimap<std::string, int> known;  // By subgraph and key.
  return Rebuilder::rebuild(graph, [&](Rebuilder& rebuilder, Node& node, int) -> std::optional<Values> {
    const std::string key = merging_key(node);
    if (key.empty()) return std::nullopt;
    const Graph& built = rebuilder.graph();
    for (int owner = node.owner; owner >= 0; owner = built.subgraphs[owner].parent) {
      for (auto [match, end] = known.equal_range(formatted("{} {}", owner, key)); match != end; ++match) {
        const Node& other = built.nodes[match->second];
        if (other.attributes == node.attributes && other.impl_mode == node.impl_mode &&
            other.may_fuse == node.may_fuse) {
          return outputs_of(built, match->second);
        }
      }
    }
    known.emplace(formatted("{} {}", node.owner, key), built.nodes.size());
    return std::nullopt;
  });
}

Graph remove_dead_nodes(const Graph& graph) {
  std::vector<bool> is_live(graph.nodes.size());
  const auto keep = [&](const Values& values) {
    for (const Value& value : values) {
      if (!value.is_absent()) is_live[value.node] = true;
    }
  };
  keep(graph.subgraphs[0].outputs);
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    if (!is_live[id]) continue;
    keep(graph.nodes[id].parents);
    for (const int subgraph : graph.nodes[id].subgraphs) keep(graph.subgraphs[subgraph].outputs);
  }
  return Rebuilder::rebuild(graph, [&](Rebuilder&, Node& node, int id) {
    return is_live[id] ? std::nullopt : std::optional(Values(node.types.size()));
  });
}

}  // namespace opsmith::detail
