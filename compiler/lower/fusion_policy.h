#pragma once

#include "opsmith/compiler/lower/fusion_kinds.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Which of a graph's nodes the user lets share a kernel.
class FusionPolicy {
 public:
  FusionPolicy(const Graph& graph, bool is_on, std::set<std::string> off);

  /// Each operator's node has to be told of before it is asked about.
  void learn(int node, const NodeFormula& formula) { kinds_[node] = kind_of(formula); }
  FusionKind kind_between(int node, int other) const;
  /// Empty if all may.
  Separation separation() const;

 private:
  const Graph& graph_;
  bool is_on_;
  std::set<std::string> off_;
  bool has_opt_out_;
  std::vector<FusionKind> kinds_;
  std::vector<int> readers_;  // An output of a subgraph counts as one.
};

}  // namespace opsmith::detail
