#include "opsmith/schedules/cpu/scan_scatter.h"

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

/// Narrows the first index to one of several ranges, and returns the index that picks the range.
Dim share_destination(Group& group, std::vector<CheckedIndex>& scatter_indices, const Dim& parts) {
  const Dim whole = scatter_indices[0].index;
  const Dim size = max(ceil_div(extent_of(whole), parts), 1);
  Dim part = new_index("part", ceil_div(extent_of(whole), size));
  scatter_indices[0] = {new_index("at", min(size, extent_of(whole) - (part * size))),
                        scatter_indices[0].value - (part * size)};
  group = substituted(std::move(group), {{whole}, {(part * size) + scatter_indices[0].index}});
  return part;
}

/// Terms arrive one at a time, so only a wide total keeps a long sum growing.
DType total_dtype(const Reduction& scan) { return is_float(scan.value.dtype()) ? f64 : scan.value.dtype(); }

/// A scan along memory has no lanes of its own. So it transposes a block of several rows, scans those side by
/// side, and transposes them back. Each row is still added up in order.
LoopNest scan_rows_together(const Group& group, const Machine& machine, Knobs& knobs) {
  constexpr int64_t usual_rows = 16;
  constexpr int64_t block_length = 128;  // Three blocks of f32 then fit L1.
  constexpr int64_t pitch =
      block_length + 16;  // The extra cache line keeps the rows out of each other's sets.
  std::vector<Dim> sizes(group.parallel_axes.size(), 1);
  sizes.back() = choose_tile(knobs, "rows", usual_rows);
  const Tiling tiling = tile_by(group.parallel_axes, sizes, group.threaded_axis);
  const Group tiled = substituted(group, tiling.substitution);
  const Reduction& scan = tiled.reductions[0];
  const Dim& axis = tiled.reduction_axes[0];
  const Dim row = sizes.back() == 1 ? 0 : tiling.within.back();
  const Dim rows = sizes.back();
  const DType dtype = total_dtype(scan);
  const Tensor by_rows = new_buffer("terms", scan.value.dtype(), rows * pitch);
  const Tensor by_columns = new_buffer("columns", scan.value.dtype(), block_length * rows);
  const Tensor totals = new_buffer("total", dtype, rows);

  const auto one_block = [&](const Dim& block) {
    const Dim k = new_index("k", min(block_length, extent_of(axis) - (block * block_length)));
    std::vector<Dim> both = tiling.within;
    both.push_back(k);
    const Dim in_row = (row * pitch) + k;
    const Dim in_column = (k * rows) + row;
    const Expr total = make(scan.combine, {load(totals, row), cast(load(by_columns, in_column), dtype)});
    Rewriter in_block({{axis}, {(block * block_length) + k}});
    in_block.replace(scan.total, load(by_rows, in_row));
    return map_loops(both, {{by_rows, in_row, in_block(scan.value)}}, machine) +
           map_loops(both, {{by_columns, in_column, load(by_rows, in_row)}}, machine) +
           nest({&k, 1},
                map_loops(tiling.within,
                          {{totals, row, total}, {by_columns, in_column, cast(total, scan.total.dtype())}},
                          machine)) +
           map_loops(both, {{by_rows, in_row, load(by_columns, in_column)}}, machine) +
           map_loops(both, rewritten(tiled.inner_writes, in_block), machine);
  };
  return {.rule = "scan",
          .grid = tiling.tiles,
          .tiles_per_task = max(points_per_task(group) / (rows * extent_of(axis)), 1),
          .scratch = {by_rows, by_columns, totals},
          .body = map_loops(tiling.within, {{totals, row, constant(identity_of(scan.combine, dtype), dtype)}},
                            machine) +
                  loop("block", ceil_div(extent_of(axis), block_length), one_block),
          .threaded_axis = tiled.threaded_axis};
}

}  // namespace

LoopNest scatter_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  // 16 KiB of f32, which stays in L1 while updates to one place repeat.
  constexpr int64_t slice_per_tile = 4096;
  constexpr int64_t points_per_branch = 32;  // That take as long as one that is mispredicted.
  std::vector<CheckedIndex> scatter_indices = group.scatter_indices.value_or(std::vector<CheckedIndex>());
  const Tiling tiling = tile(group.parallel_axes, choose_tile(knobs, "elements of a slice", slice_per_tile),
                             group.threaded_axis);
  Group tiled = substituted(group, tiling.substitution);
  LoopNest nest{.rule = "scatter", .grid = tiling.tiles, .threaded_axis = tiled.threaded_axis};

  // Passing over another thread's update is a branch that cannot be predicted, which only long slices repay.
  const Dim slice = count_of(group.parallel_axes);
  const Dim parts =
      min(min(slice / points_per_branch, slice * count_of(group.reduction_axes) / points_per_task(group)),
          machine.threads);
  if (!scatter_indices.empty() && !proves_at_most(parts, 1)) {
    nest.grid.push_back(share_destination(tiled, scatter_indices, max(parts, 1)));
  }

  nest.body =
      detail::nest(group.reduction_axes,
                   where_in_range(scatter_indices, map_loops(tiling.within, tiled.inner_writes, machine)));
  return nest;
}

LoopNest scan_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  constexpr int64_t fewest_lanes = 256;  // So that each step of the scan reads a run of memory.
  const bool has_lanes = !group.parallel_axes.empty() &&
                         stride_of(group.inner_writes[0].offset, group.parallel_axes.back()) == Dim(1);
  if (!has_lanes && !group.parallel_axes.empty() &&
      !is_too_short_for_lanes(extent_of(group.parallel_axes.back())) &&
      !is_too_short_for_lanes(count_of(group.reduction_axes))) {
    return scan_rows_together(group, machine, knobs);
  }
  const Dim enough =
      max(points_per_task(group) / count_of(group.reduction_axes), has_lanes ? fewest_lanes : 1);
  const Tiling tiling = tile(group.parallel_axes, choose_tile(knobs, "rows", enough), group.threaded_axis);
  const Group tiled = substituted(group, tiling.substitution);
  LoopNest nest{.rule = "scan", .grid = tiling.tiles, .threaded_axis = tiled.threaded_axis};

  const Reduction& reduction = tiled.reductions[0];
  const DType dtype = total_dtype(reduction);

  std::vector<Dim> outer = tiling.within;
  std::vector<Dim> lanes;
  if (has_lanes && !outer.empty()) {
    lanes = {outer.back()};
    outer.pop_back();
  }
  const Tensor totals = new_buffer("total", dtype, lanes.empty() ? 1 : tiling.capacities.back());
  (lanes.empty() ? nest.registers : nest.scratch).push_back(totals);
  const Dim slot = lanes.empty() ? 0 : lanes[0];
  const Expr total = make(reduction.combine, {load(totals, slot), cast(reduction.value, dtype)});
  Rewriter rewrite;
  rewrite.replace(reduction.total, cast(total, reduction.total.dtype()));
  std::vector<Write> writes = rewritten(tiled.inner_writes, rewrite);
  writes.push_back({totals, slot, total});

  const Body clear =
      map_loops(lanes, {{totals, slot, constant(identity_of(reduction.combine, dtype), dtype)}}, machine);
  nest.body =
      detail::nest(outer, clear + detail::nest(tiled.reduction_axes, map_loops(lanes, writes, machine)));
  return nest;
}

}  // namespace opsmith::detail
