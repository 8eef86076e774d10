#pragma once

// Reductions that depend on each other need several passes over a row. Softmax takes three:
//
//   pass 1   peak = max x[k]                                 keeps peak, per row
//   pass 2   e[k] = exp(x[k] - peak);  sum = add e[k]        keeps e, per point, and sum
//   pass 3   y[k] = e[k] / sum

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// One trip over a tile of rows. It makes the inner writes and the reductions together, and then the outer
/// writes, which are the only ones to use these reductions' totals.
struct ReductionPass {
  std::vector<Reduction> reductions;
  std::vector<Write> inner_writes;
  std::vector<Write> outer_writes;
};

/// Where a tile keeps one value per row, or one per point.
struct Slots {
  Dim offset;
  Dim count;
};

struct ReductionPassOptions {
  Slots rows;
  std::optional<Slots> points;  // Without these, a costly value that two passes need is computed twice.
  bool reductions_can_write;    // Whether a pass may have both reductions and inner writes.
};

/// For each reduction, the earliest pass that it can be in: 1, or one more than that of any total that it
/// uses.
std::vector<int> reduction_levels(const std::vector<Reduction>& reductions);

/// Orders a group's work into as few passes as those allow.
/// What one pass hands to a later one goes through buffers, which are added to `scratch`.
std::vector<ReductionPass> plan_reduction_passes(const Group& group, const ReductionPassOptions& options,
                                                 std::vector<Tensor>& scratch);

}  // namespace opsmith::detail
