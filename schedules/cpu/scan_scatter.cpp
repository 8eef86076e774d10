#include "opsmith/schedules/cpu/scan_scatter.h"

#include <ranges>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

bool is_scan(const Group& group) { return !group.folds.empty() && group.folds[0].is_running; }

/// Narrows the first choice to one of several ranges, and returns the index that picks the range.
Dim share_destination(Group& group, std::vector<Choice>& choices, const Dim& parts) {
  const Dim whole = choices[0].index;
  const Dim size = max(ceil_div(extent_of(whole), parts), 1);
  Dim part = new_index("part", ceil_div(extent_of(whole), size));
  choices[0] = {new_index("at", min(size, extent_of(whole) - (part * size))),
                choices[0].value - (part * size)};
  group = substituted(std::move(group), {{whole}, {(part * size) + choices[0].index}});
  return part;
}

}  // namespace

bool is_in_order(const Group& group) { return group.choices || is_scan(group); }

std::optional<LoopNest> scatter_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  if (!group.choices) return std::nullopt;
  std::vector<Choice> choices = *group.choices;
  const Tiling tiling = tile(group.rows, choose_tile(knobs, "elements of a slice", 4096), group.parallel);
  Group tiled = substituted(group, tiling.substitution);
  LoopNest nest{.rule = "scatter", .grid = tiling.tiles, .parallel = tiled.parallel};

  // Passing over another thread's update is a branch that cannot be predicted, which only long slices repay.
  const Dim slice = product_of(extents_of(group.rows));
  const Dim parts = min(min(slice / 32, slice * product_of(extents_of(group.sweep)) / points_per_task(group)),
                        machine.threads);
  if (!choices.empty() && !proves_at_most(parts, 1)) {
    nest.grid.push_back(share_destination(tiled, choices, max(parts, 1)));
  }

  Body body = map_loops(tiling.within, tiled.point_writes, machine);
  for (const Choice& choice : choices | std::views::reverse) body = {Branch{choice, std::move(body)}};
  nest.body = detail::nest(group.sweep, body);
  return nest;
}

std::optional<LoopNest> scan_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  if (!is_scan(group)) return std::nullopt;
  const bool has_lanes =
      !group.rows.empty() && stride_of(group.point_writes[0].offset, group.rows.back()) == Dim(1);
  const Dim enough = max(points_per_task(group) / product_of(extents_of(group.sweep)), has_lanes ? 256 : 1);
  const Tiling tiling = tile(group.rows, choose_tile(knobs, "rows", enough), group.parallel);
  const Group tiled = substituted(group, tiling.substitution);
  LoopNest nest{.rule = "scan", .grid = tiling.tiles, .parallel = tiled.parallel};

  // Terms arrive one at a time, so only a wide total keeps a long sum growing.
  const Fold& fold = tiled.folds[0];
  const DType dtype = is_float(fold.value.dtype()) ? f64 : fold.value.dtype();

  std::vector<Dim> outer = tiling.within;
  std::vector<Dim> lanes;
  if (has_lanes && !outer.empty()) {
    lanes = {outer.back()};
    outer.pop_back();
  }
  const Tensor totals = new_buffer("total", dtype, lanes.empty() ? 1 : tiling.capacities.back());
  (lanes.empty() ? nest.registers : nest.scratch).push_back(totals);
  const Dim slot = lanes.empty() ? 0 : lanes[0];
  const Expr total = make(fold.combine, {load(totals, slot), cast(fold.value, dtype)});
  Rewriter rewrite;
  rewrite.replace(fold.total, cast(total, fold.total.dtype()));
  std::vector<Write> writes = rewritten(tiled.point_writes, rewrite);
  writes.push_back({totals, slot, total});

  const Body clear =
      map_loops(lanes, {{totals, slot, constant(identity_of(fold.combine, dtype), dtype)}}, machine);
  nest.body = detail::nest(outer, clear + detail::nest(tiled.sweep, map_loops(lanes, writes, machine)));
  return nest;
}

}  // namespace opsmith::detail
