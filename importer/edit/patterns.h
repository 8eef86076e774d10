#pragma once

#include "opsmith/importer/edit/wiring.h"

namespace opsmith::detail {

/// A small model, to be found in others. Its inputs stand for any tensors, and its constants for equal ones.
class Pattern {
 public:
  /// The attempt that got furthest and then failed.
  struct Miss {
    int matched = -1;
    std::string reason;
  };

  explicit Pattern(const std::filesystem::path& path);

  /// The matches that share no node with each other or with `taken`. It throws at one whose inner value is
  /// read elsewhere.
  std::vector<Match> find(const Wiring& graph, std::vector<bool> taken);
  std::string nearest_miss() const;

 private:
  class Attempt;

  /// One of its nodes, and a tensor of that node's which is known by then, and leads to the candidates.
  struct Step {
    int node;
    proto::Text tensor;
    bool writes_it;
  };

  void plan_steps();

  OnnxModel model_;
  Wiring wiring_;
  std::vector<Step> steps_;
  Miss nearest_;
};

}  // namespace opsmith::detail
