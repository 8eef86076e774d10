#include "opsmith/schedules/cpu/rules.h"

#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/cpu/maps.h"
#include "opsmith/schedules/cpu/matmul/matmul.h"
#include "opsmith/schedules/cpu/reductions.h"
#include "opsmith/schedules/cpu/scan_scatter.h"
#include "opsmith/schedules/cpu/stencil.h"
#include "opsmith/schedules/cpu/window.h"

namespace opsmith::detail {

namespace {

using Rule = LoopNest (*)(const Group& group, const Machine& machine, Knobs& knobs);

Rule rule_for(Pattern pattern) {
  switch (pattern) {
    case Pattern::scatter: return scatter_rule;
    case Pattern::scan: return scan_rule;
    case Pattern::transpose: return transpose_rule;
    case Pattern::map: return map_rule;
    case Pattern::window: return window_rule;
    case Pattern::short_reduction: return short_reduction_rule;
    case Pattern::column_reduction: return column_reduction_rule;
    case Pattern::row_reduction: return row_reduction_rule;
    default: throw InternalError("a group was scheduled before it was classified");
  }
}

LoopNest in_tasks(Pattern pattern, const Group& group, const std::vector<Dim>& task_axes,
                  const Machine& machine, Knobs& knobs) {
  LoopNest nest = rule_for(pattern)(within_task(group, task_axes), machine, knobs);
  nest.grid.insert(nest.grid.begin(), task_axes.begin(), task_axes.end());
  return nest;
}

}  // namespace

LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs) {
  if (group.pattern == Pattern::routine) return {.rule = "routine", .routine = group.routine};
  LoopNest nest = group.matmul ? matmul_rule(*group.matmul, machine, knobs)
                  : group.pattern == Pattern::stencil
                      ? stencil_rule(group, machine, knobs)
                      : in_tasks(group.pattern, group, ragged_axes(group), machine, knobs);
  if (nest.threaded_axis) thread_only(nest, *nest.threaded_axis);
  return nest;
}

LoopNest schedule_in_tasks(const Group& group, const std::vector<Dim>& task_axes, const Machine& machine,
                           Knobs& knobs) {
  return in_tasks(pattern_within_task(within_task(group, task_axes)), group, task_axes, machine, knobs);
}

}  // namespace opsmith::detail
