#pragma once

// Three ways to run a pass that has reductions. Each adds the buffers that it needs to `nest`.
//
//   reduce_rows        for i:  for k, in vectors:  partial[lane] += x[i, k + lane]
//   reduce_columns     for 16 of k:  for i, in vectors:  for k:  partial[lane] += x[k, i + lane]
//   reduce_unrolled    for i, in vectors:  y[i + lane] = x[0, i + lane] + x[1, i + lane] + x[2, i + lane]

#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// A task's part of a group.
struct ReductionTile {
  std::vector<Dim> parallel_axes;
  std::vector<Dim> reduction_axes;
  Slots row_slots;
  Machine machine;
};

/// A row at a time. The lanes are combined at the end.
Body reduce_rows(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest);

/// It streams a few k at a time across the whole tile, and so reads a matrix whose columns it sums in the
/// order of memory. The pass has no inner writes.
Body reduce_columns(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest);

/// It leaves a map over the parallel axes. The pass has no inner writes.
Body reduce_unrolled(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest);

}  // namespace opsmith::detail
