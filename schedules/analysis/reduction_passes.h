#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// One trip over a tile of rows. It makes the point writes and the folds together, and then the row writes,
/// which are the only ones to use these folds' totals.
struct Pass {
  std::vector<Fold> folds;
  std::vector<Write> point_writes;
  std::vector<Write> row_writes;
};

/// Where a tile keeps one value per row, or one per point.
struct Slots {
  Dim offset;
  Dim count;
};

struct PassOptions {
  Slots rows;
  std::optional<Slots> points;  // Without these, a costly value that two passes need is computed twice.
  bool folds_can_write;         // Whether a pass may have both folds and point writes.
};

/// Orders a group's work into as few passes as its folds allow: softmax takes three, a mean and variance two.
/// What one pass hands to a later one goes through buffers, which are added to `scratch`.
std::vector<Pass> plan_passes(const Group& group, const PassOptions& options, std::vector<Tensor>& scratch);

}  // namespace opsmith::detail
