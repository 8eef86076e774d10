#pragma once

#include <unordered_set>

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Why the stages of two different nodes of a graph may not share a group, if they may not.
using Separation = std::function<std::optional<std::string>(int node, int other)>;

struct FusionOptions {
  Separation separation = {};
  bool finds_sequences = false;
  /// Filters whose convolution works on a copy of its image, and so can pad that as it goes.
  std::unordered_set<const Stage*> padding_filters = {};
};

/// Fuses the stages behind `results` into groups, producers first.
/// Every result is written by a group, so the results have to be distinct and none a placeholder.
std::vector<Group> fuse_stages(const std::vector<Tensor>& results, const FusionOptions& options = {});

}  // namespace opsmith::detail
