#pragma once

// Three ways to run a pass that has folds. Each adds the buffers that it needs to `nest`.

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"
#include "opsmith/schedules/analysis/reduction_passes.h"

namespace opsmith::detail {

/// A task's share of a group.
struct Tile {
  std::vector<Dim> rows;
  std::vector<Dim> sweep;
  Slots row_slots;
  Machine machine;
};

/// A row at a time, with lanes along the sweep, which are combined at the end.
Body fold_along_rows(const Tile& tile, const Pass& pass, LoopNest& nest);

/// A lane per row. It streams a few points of the sweep at a time across the whole tile, and so reads a
/// matrix whose columns it sums in the order of memory. The pass has no point writes.
Body fold_across_rows(const Tile& tile, const Pass& pass, LoopNest& nest);

/// Writes a short, constant sweep out term by term, which leaves a map over the rows. No point writes either.
Body fold_unrolled(const Tile& tile, const Pass& pass, LoopNest& nest);

}  // namespace opsmith::detail
