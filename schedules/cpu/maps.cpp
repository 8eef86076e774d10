#include "opsmith/schedules/cpu/maps.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/loop_partition.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {

LoopNest map_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  // Borders are known only along a whole axis, so rows that have them are not cut, if others can be.
  std::vector<Dim> cut = group.parallel_axes;

  std::vector<Dim> whole;
  if (cut.size() > 1 && group.threaded_axis != cut.back() &&
      !proves_at_most(points_per_task(group), extent_of(cut.back())) &&
      !borders_along(cut.back(), group.values()).empty()) {
    whole = {cut.back()};
    cut.pop_back();
  }
  const Dim row_points = product_of(extents_of(whole));
  // With two axes outside the rows there is an order to choose, and small tiles let it keep operands in L1.
  const int64_t points = group.parallel_axes.size() > 2 ? points_in_l1(group) : points_per_task(group);
  const Dim tile_points = choose_tile(knobs, "elements", points);
  Tiling tiling = tile(cut, max(tile_points / row_points, 1), group.threaded_axis);
  Group tiled = substituted(group, tiling.substitution);
  order_for_reuse(tiling.tiles, tiled);
  std::ranges::copy(whole, std::back_inserter(tiling.within));
  std::ranges::copy(prefetches_over_jumps(tiled, tiling.tiles, tiling.within),
                    std::back_inserter(tiled.outer_writes));
  return LoopNest{.rule = "map",
                  .grid = tiling.tiles,
                  .tiles_per_task = max(points_per_task(group) / tile_points, 1),
                  .body = map_loops(tiling.within, tiled.outer_writes, machine),
                  .threaded_axis = tiled.threaded_axis};
}

LoopNest transpose_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  // Two cache lines of f32, from as many source rows as L1 and the TLB can follow.
  constexpr int64_t written_length = 32;
  constexpr int64_t read_length = 512;  // Long enough for the hardware prefetcher.
  const size_t across = crossing_of(group.parallel_axes, group.values()).value_or(Crossing()).axis;
  std::vector<Dim> sizes(group.parallel_axes.size(), 1);
  sizes.back() =
      knobs.choose({"tile", 1, 1 << 16, "a tile's length along the rows that are written"}, written_length);
  sizes[across] =
      knobs.choose({"tile_across", 1, 1 << 16, "its length along those that are read"}, read_length);
  const Tiling tiling = tile_by(group.parallel_axes, sizes, group.threaded_axis);
  const Group tiled = substituted(group, tiling.substitution);
  return LoopNest{.rule = "transpose",
                  .grid = tiling.tiles,
                  .tiles_per_task = max(points_per_task(group) / product_of(tiling.capacities), 1),
                  .body = map_loops(tiling.within, tiled.outer_writes, machine),
                  .threaded_axis = tiled.threaded_axis};
}

}  // namespace opsmith::detail
