#include "opsmith/schedules/cpu/rules.h"

#include <algorithm>

#include "opsmith/schedules/cpu/matmul/matmul.h"
#include "opsmith/schedules/cpu/reductions.h"
#include "opsmith/schedules/cpu/scan_scatter.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/cpu/vector/loop_partition.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"
#include "opsmith/schedules/cpu/window.h"

namespace opsmith::detail {
namespace {

using Folder = Body (*)(const Tile&, const Pass&, LoopNest&);

Dim sweep_points(const Group& group) { return product_of(extents_of(group.sweep)); }

/// Gives each task a tile of rows, and runs the group's passes over it one after another.
LoopNest in_passes(std::string rule, Group group, const Dim& tile_rows, Folder folder, const Machine& machine,
                   Knobs& knobs) {
  const Tiling tiling = tile(group.rows, choose_tile(knobs, "rows", tile_rows), group.parallel);
  group = substituted(std::move(group), tiling.substitution);
  if (tiling.within.empty() && folder == fold_across_rows) {
    folder = fold_along_rows;
  }  // One row fills no vector.
  LoopNest nest{.rule = std::move(rule), .grid = tiling.tiles, .parallel = group.parallel};
  order_for_reuse(nest.grid, group);
  const Dim tile_points = product_of(tiling.capacities) * sweep_points(group);
  if (!has_index(tile_points)) nest.tiles_per_task = max(points_per_task(group) / tile_points, 1);
  // Along rows, one axis of them is enough for the passes to share. The others loop round all the passes.
  std::vector<Dim> points = tiling.within;
  std::vector<Dim> capacities = tiling.capacities;
  const ptrdiff_t outer_axes = folder == fold_along_rows ? std::max<ptrdiff_t>(std::ssize(points) - 1, 0) : 0;
  points.erase(points.begin(), points.begin() + outer_axes);
  capacities.erase(capacities.begin(), capacities.begin() + outer_axes);
  const Slots row_slots{flatten(points, capacities), product_of(capacities)};
  const Tile tile{points, group.sweep, row_slots, machine};

  // Points are visited, and kept, in an order that is contiguous for the lanes.
  const bool rows_are_inner = !tile.rows.empty() && !tile.sweep.empty() && folder != fold_along_rows &&
                              contiguity(group, tile.rows.back()) > contiguity(group, tile.sweep.back());
  for (const Dim& axis : tile.sweep) {
    points.insert(points.end() - (rows_are_inner ? 1 : 0), axis);
    capacities.insert(capacities.end() - (rows_are_inner ? 1 : 0), extent_of(axis));
  }
  PassOptions options{.rows = row_slots, .folds_can_write = folder == fold_along_rows};
  const Dim capacity = product_of(capacities);
  // Keeping a row's worth is always cheaper than an exp. Keeping many whole columns may not be.
  if (!has_index(capacity) &&
      (folder != fold_across_rows || proves_at_most(capacity * 8, machine.l2_bytes))) {
    options.points = {flatten(points, capacities), capacity};
  }

  std::vector<Pass> passes = plan_passes(group, options, nest.scratch);
  if (folder == fold_along_rows && passes.size() > 1) {
    std::ranges::copy(next_tile_prefetches(group, nest.grid), std::back_inserter(passes[1].point_writes));
  }
  for (const Pass& pass : passes) {
    nest.body = nest.body + (pass.folds.empty() ? map_loops(tile.rows, pass.row_writes, machine) +
                                                      map_loops(points, pass.point_writes, machine)
                                                : folder(tile, pass, nest));
  }
  nest.body = detail::nest(std::span(tiling.within).first(outer_axes), nest.body);
  return nest;
}

/// A map that reads across the rows that it writes. A tile follows a few source rows for a long way, and
/// writes whole cache lines.
std::optional<LoopNest> transpose_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const std::optional<Crossing> crossing = crossing_of(group.rows, group.values());
  if (!group.sweep.empty() || !group.folds.empty() || !crossing) return std::nullopt;
  const Dim& inner = extent_of(group.rows.back());
  if (proves_at_most(inner, 15)) return std::nullopt;
  std::vector<Dim> sizes(group.rows.size(), 1);
  sizes.back() = knobs.choose({"tile", 1, 1 << 16, "a tile's length along the rows that are written"}, 32);
  sizes[crossing->axis] =
      knobs.choose({"tile_across", 1, 1 << 16, "its length along those that are read"}, 512);
  const Tiling tiling = tile_by(group.rows, sizes, group.parallel);
  const Group tiled = substituted(group, tiling.substitution);
  return LoopNest{.rule = "transpose",
                  .grid = tiling.tiles,
                  .tiles_per_task = max(points_per_task(group) / product_of(tiling.capacities), 1),
                  .body = map_loops(tiling.within, tiled.row_writes, machine),
                  .parallel = tiled.parallel};
}

std::optional<LoopNest> map_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  if (!group.sweep.empty() || !group.folds.empty()) return std::nullopt;
  // Borders are known only along a whole axis, so rows that have them are not cut, if others can be.
  std::vector<Dim> cut = group.rows;

  std::vector<Dim> whole;
  if (cut.size() > 1 && group.parallel != cut.back() &&
      !proves_at_most(points_per_task(group), extent_of(cut.back())) &&
      !borders_along(cut.back(), group.values()).empty()) {
    whole = {cut.back()};
    cut.pop_back();
  }
  const Dim row_points = product_of(extents_of(whole));
  // With two axes outside the rows there is an order to choose, and small tiles let it keep operands in
  // cache.
  const int64_t points = group.rows.size() > 2 ? points_in_cache(group, machine) : points_per_task(group);
  const Dim tile_points = choose_tile(knobs, "elements", points);
  Tiling tiling = tile(cut, max(tile_points / row_points, 1), group.parallel);
  Group tiled = substituted(group, tiling.substitution);
  order_for_reuse(tiling.tiles, tiled);
  std::ranges::copy(whole, std::back_inserter(tiling.within));
  std::ranges::copy(prefetches_over_jumps(tiled, tiling.tiles, tiling.within),
                    std::back_inserter(tiled.row_writes));
  return LoopNest{.rule = "map",
                  .grid = tiling.tiles,
                  .tiles_per_task = max(points_per_task(group) / tile_points, 1),
                  .body = map_loops(tiling.within, tiled.row_writes, machine),
                  .parallel = tiled.parallel};
}

/// Several passes over a tile should find it still in the first cache.
Dim rows_per_tile(const Group& group, const Machine& machine) {
  const bool has_one_pass = group.folds.size() <= 1 && group.point_writes.empty();
  return max((has_one_pass ? points_per_task(group) : points_in_cache(group, machine)) / sweep_points(group),
             1);
}

bool is_short(const Dim& extent) { return proves_at_most(extent, 7); }

bool rows_are_contiguous(const Group& group) {
  return !group.rows.empty() && contiguity(group, group.rows.back()) > contiguity(group, group.sweep.back());
}

/// A few terms per row, as in a window or over colour channels: too few to fill a vector by themselves.
std::optional<LoopNest> short_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const int64_t terms = sweep_points(group).constant().value_or(0);
  if (terms == 0) return std::nullopt;
  const bool fits =
      terms <= 16 && terms * cost_of(group.values()) <= 200 && (terms == 1 || rows_are_contiguous(group));
  if (!is_short(terms) && !fits) return std::nullopt;
  return in_passes("short reduction", group, rows_per_tile(group, machine), fold_unrolled, machine, knobs);
}

/// A reduction down an outer axis. The wider the tile, the longer the runs of memory that it reads.
std::optional<LoopNest> column_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  if (!rows_are_contiguous(group) || is_short(extent_of(group.rows.back()))) return std::nullopt;
  // A column's result does not depend on its tile, so the width may follow the number of threads.
  const Dim share = 32 * ceil_div(product_of(extents_of(group.rows)), 32 * machine.threads);
  const Dim least = has_index(sweep_points(group))
                        ? 1024
                        : max(32 * (points_per_task(group) / 32 / sweep_points(group)), 64);
  return in_passes("columns", group, max(min(share, 1024), least), fold_across_rows, machine, knobs);
}

/// Takes anything: where the sweep is not contiguous, its loads become gathers.
std::optional<LoopNest> row_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  return in_passes("rows", group, has_index(sweep_points(group)) ? 1 : rows_per_tile(group, machine),
                   fold_along_rows, machine, knobs);
}

}  // namespace

LoopNest schedule_by_rows(const Group& original, const std::vector<Dim>& tasks, const Machine& machine,
                          Knobs& knobs) {
  Group group = original;
  std::erase_if(group.rows, [&](const Dim& row) { return std::ranges::count(tasks, row) > 0; });
  if (!group.sweep.empty() && !is_in_order(group)) put_contiguous_axes_last(group, original);
  for (const auto rule : {scatter_rule, scan_rule, transpose_rule, map_rule, window_rule,
                          short_reduction_rule, column_rule, row_rule}) {
    if (std::optional<LoopNest> nest = rule(group, machine, knobs)) {
      nest->grid.insert(nest->grid.begin(), tasks.begin(), tasks.end());
      return *nest;
    }
  }
  throw InternalError("the last rule declined a group");
}

LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs) {
  if (group.routine) return {.rule = "routine", .routine = group.routine};
  // A row that decides another axis's extent, as a piece of a long reduction does, is a task of its own.
  const Dim points = product_of(extents_of(group.rows)) * sweep_points(group);
  std::vector<Dim> tasks = group.rows;
  std::erase_if(tasks, [&](const Dim& row) { return !depends_on(points, row); });
  const std::optional<LoopNest> contraction = contraction_rule(group, machine, knobs);
  LoopNest nest = contraction ? *contraction : schedule_by_rows(group, tasks, machine, knobs);
  if (nest.parallel) share_only(nest, *nest.parallel);
  return nest;
}

}  // namespace opsmith::detail
