#pragma once

// Where the elements of weights and intermediates lie, which is chosen across a whole formula. Arguments keep
// the user's layout.

#include <unordered_map>
#include <unordered_set>

#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Arrangement {
  std::vector<Tensor> tensors;  // What stands for the given ones.
  /// Weights in a new layout, which are worth working out beforehand even if they have grown.
  std::unordered_set<const Stage*> weights;
  /// Those of them whose convolution should go by Winograd's method, with the side of its tiles.
  std::unordered_map<const Stage*, int> winograd;
};

/// The first `is_constant.size()` of `tensors` are inputs, and the rest results.
///
/// A contraction's constant factor goes into panels. Its result then comes in vectors along that factor's
/// columns, so that axis goes last in memory, and stays last through the maps and windows that follow. For a
/// network of convolutions this is channels last, with no transpose between two layers.
Arrangement choose_layouts(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                           const Separation& separation);

}  // namespace opsmith::detail
