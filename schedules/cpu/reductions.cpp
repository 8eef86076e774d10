#include "opsmith/schedules/cpu/reductions.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/reduction_loops.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {

namespace {

using Reducer = Body (*)(const ReductionTile&, const ReductionPass&, LoopNest&);

/// Gives each task a tile of rows, and runs the group's passes over it one after another.
LoopNest in_passes(std::string rule, Group group, const Dim& tile_rows, Reducer reducer,
                   const Machine& machine, Knobs& knobs) {
  const Tiling tiling = tile(group.parallel_axes, choose_tile(knobs, "rows", tile_rows), group.threaded_axis);
  group = substituted(std::move(group), tiling.substitution);
  // One column fills no vector.
  if (tiling.within.empty() && reducer == reduce_columns) reducer = reduce_rows;
  LoopNest nest{.rule = std::move(rule), .grid = tiling.tiles, .threaded_axis = group.threaded_axis};
  order_for_reuse(nest.grid, group);
  const Dim tile_points = product_of(tiling.capacities) * count_of(group.reduction_axes);
  if (!has_index(tile_points)) nest.tiles_per_task = max(points_per_task(group) / tile_points, 1);
  // Along rows, one axis of them is enough for the passes to share. The others loop round all the passes.
  std::vector<Dim> points = tiling.within;
  std::vector<Dim> capacities = tiling.capacities;
  const ptrdiff_t outer_axes = reducer == reduce_rows ? std::max<ptrdiff_t>(std::ssize(points) - 1, 0) : 0;
  points.erase(points.begin(), points.begin() + outer_axes);
  capacities.erase(capacities.begin(), capacities.begin() + outer_axes);
  const Slots row_slots{flatten(points, capacities), product_of(capacities)};
  const ReductionTile tile{points, group.reduction_axes, row_slots, machine};

  // Points are visited, and kept, in an order that is contiguous for the lanes.
  const bool rows_are_inner =
      !tile.parallel_axes.empty() && !tile.reduction_axes.empty() && reducer != reduce_rows &&
      contiguity(group, tile.parallel_axes.back()) > contiguity(group, tile.reduction_axes.back());
  for (const Dim& axis : tile.reduction_axes) {
    points.insert(points.end() - (rows_are_inner ? 1 : 0), axis);
    capacities.insert(capacities.end() - (rows_are_inner ? 1 : 0), capacity_of(axis));
  }
  ReductionPassOptions options{.rows = row_slots, .reductions_can_write = reducer == reduce_rows};
  const Dim capacity = product_of(capacities);
  // Keeping a row's worth is always cheaper than an exp. Many whole columns may take two to repay.
  if (!has_index(capacity) &&
      (reducer != reduce_columns || proves_at_most(capacity * size_of(f64), l2_bytes) ||
       cost_of(group.values()) > 2 * math_function_cost)) {
    options.points = {flatten(points, capacities), capacity};
  }

  std::vector<ReductionPass> passes = plan_reduction_passes(group, options, nest.scratch);
  if (reducer == reduce_rows && passes.size() > 1) {
    std::ranges::copy(next_tile_prefetches(group, nest.grid), std::back_inserter(passes[1].inner_writes));
    if (passes.size() > 2) {
      std::ranges::copy(result_prefetches(group), std::back_inserter(passes[1].inner_writes));
    }
  }
  for (const ReductionPass& pass : passes) {
    nest.body =
        nest.body + (pass.reductions.empty() ? map_loops(tile.parallel_axes, pass.outer_writes, machine) +
                                                   map_loops(points, pass.inner_writes, machine)
                                             : reducer(tile, pass, nest));
  }
  nest.body = detail::nest(std::span(tiling.within).first(outer_axes), nest.body);
  return nest;
}

/// Several passes over a tile should find it still in L1.
Dim rows_per_tile(const Group& group) {
  const bool has_one_pass = group.reductions.size() <= 1 && group.inner_writes.empty();
  return max((has_one_pass ? points_per_task(group) : points_in_l1(group)) / count_of(group.reduction_axes),
             1);
}

}  // namespace

LoopNest short_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  return in_passes("short reduction", group, rows_per_tile(group), reduce_unrolled, machine, knobs);
}

LoopNest column_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  constexpr int64_t unit = 32;       // A step of four AVX2 vectors.
  constexpr int64_t narrowest = 64;  // The wider the tile, the longer the runs of memory that it reads,
  constexpr int64_t widest = 1024;   // up to a page of f32.
  // A column's result does not depend on its tile, so the width may follow the number of threads.
  const Dim per_thread = unit * ceil_div(most_of(count_of(group.parallel_axes)), unit * machine.threads);
  const Dim height = count_of(group.reduction_axes);
  const Dim least =
      has_index(height) ? widest : max(unit * (points_per_task(group) / unit / height), narrowest);
  return in_passes("columns", group, max(min(per_thread, widest), least), reduce_columns, machine, knobs);
}

LoopNest row_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const bool is_ragged = has_index(count_of(group.reduction_axes));
  return in_passes("rows", group, is_ragged ? 1 : rows_per_tile(group), reduce_rows, machine, knobs);
}

}  // namespace opsmith::detail
