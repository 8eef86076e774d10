#pragma once

#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

/// Makes a new graph from an old one in a single walk, which is all that a pass has to do. Each node that
/// runs a subgraph gets a copy of its own, and a subgraph that no node runs is dropped.
class Rebuilder {
 public:
  /// Gets a node that already refers to the new graph's values, but still to the old one's subgraphs. It
  /// returns what stands for the node's outputs; or nothing, to keep the node with any changes that it has
  /// made.
  using Rule = std::function<std::optional<Values>(Rebuilder& rebuilder, Node& node, int old_id)>;

  /// The graph has to have passed `check_ids`.
  static Graph rebuild(const Graph& graph, const Rule& rule);

  /// The new graph so far.
  const Graph& graph() const { return new_; }
  Value add(Node node);
  /// Puts the nodes of one of the old subgraphs in the place of `caller`, and returns their outputs.
  Values splice(int subgraph, const Values& arguments, const Node& caller);

 private:
  Rebuilder(const Graph& graph, const Rule& rule)
      : old_(graph), rule_(rule), members_(members_of(graph)), images_(graph.nodes.size()) {}

  Value image_of(Value value) const;
  Node moved_here(int id) const;
  int copy_subgraph(int subgraph);
  Values copy_members(int subgraph);

  /// A node that was kept, or the values that replace its outputs.
  using Image = std::variant<int, Values>;

  const Graph& old_;
  const Rule& rule_;
  std::vector<std::vector<int>> members_;
  std::vector<Image> images_;
  Graph new_ = {.subgraphs = {}};
  int owner_ = -1;
  const Node* caller_ = nullptr;  // The innermost call that is being spliced.
};

}  // namespace opsmith::detail
