#include "opsmith/compiler/lower/fusion_policy.h"

#include <algorithm>

namespace opsmith::detail {

FusionPolicy::FusionPolicy(const Graph& graph, bool is_on, std::set<std::string> off)
    : graph_(graph),
      is_on_(is_on),
      off_(std::move(off)),
      has_opt_out_(!std::ranges::all_of(graph.nodes, &Node::may_fuse)),
      kinds_(graph.nodes.size(), FusionKind::chain),
      readers_(graph.nodes.size()) {
  const auto count = [&](const Values& values) {
    for (const Value& value : std::set(values.begin(), values.end())) {
      if (!value.is_absent()) ++readers_[value.node];
    }
  };
  for (const Node& node : graph.nodes) count(node.parents);
  for (const Subgraph& subgraph : graph.subgraphs) count(subgraph.outputs);
}

FusionKind FusionPolicy::kind_between(int node, int other) const {
  return std::max({kinds_[node], kinds_[other],
                   readers_[std::min(node, other)] > 1 ? FusionKind::multi_output : FusionKind::chain});
}

Separation FusionPolicy::separation() const {
  if (is_on_ && off_.empty() && !has_opt_out_) return {};
  return [this](int node, int other) -> std::optional<std::string> {
    if (!is_on_) return "fusion is off";
    for (const int id : {node, other}) {
      if (!graph_.nodes[id].may_fuse) return formatted("`{}` is kept out of fusion", graph_.nodes[id].name);
    }
    const std::string kind = to_string(kind_between(node, other));
    return off_.contains(kind) ? std::optional(formatted("the switch file turns `{}` off", kind))
                               : std::nullopt;
  };
}

}  // namespace opsmith::detail
