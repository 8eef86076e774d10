#pragma once

#include <vector>

namespace opsmith::detail {

/// Gives each node one of two labels, at the least total cost. A node has a cost for each label, and an edge
/// one that is paid if its ends differ. That is a minimum cut, so the answer is exact.
class Labelling {
 public:
  /// Larger than any real cost.
  static constexpr double forbidden = 1e30;

  int add_node();
  void add_costs(int node, double if_false, double if_true) { excess_[node] += if_true - if_false; }
  void add_edge(int a, int b, double cost);

  /// By node. A tie goes to true.
  std::vector<bool> solve();

 private:
  struct Arc {
    int to;
    double room;
  };

  std::vector<double> excess_;  // How much a node prefers false, which flows to those that prefer true.
  std::vector<Arc> arcs_;       // In pairs, so that `i ^ 1` is the reverse of `i`.
  std::vector<std::vector<int>> arcs_from_;
};

}  // namespace opsmith::detail
