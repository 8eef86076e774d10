#include "opsmith/schedules/cpu/rules.h"

#include "opsmith/schedules/analysis/cost.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/analysis/tiling.h"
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
  // The work in a ragged row is unknown. Many small tasks even the threads out, whichever rows are the long
  // ones.
  constexpr int64_t ragged_tasks_per_thread = 64;
  if (!task_axes.empty() && has_index(most_of(count_of(group.reduction_axes)))) {
    nest.tiles_per_task = max(most_of(count_of(nest.grid)) / (ragged_tasks_per_thread * machine.threads), 1);
  }
  return nest;
}

/// A task takes a block of the state through all of the steps, and runs each part as if for one thread.
LoopNest recurrence_rule(const Group& group, Machine machine) {
  const StepLoop& loop = *group.step_loop;
  LoopNest whole{.rule = "recurrence", .grid = group.parallel_axes, .scratch = loop.scratch};
  machine.threads = 1;
  machine.is_in_a_step = true;
  const auto body_of = [&](const std::vector<Group>& parts) {
    Body body;
    Knobs defaults;
    for (const Group& part : parts) {
      // The step before has read the same weights.
      const Dim weights = part.matmul ? count_of(part.matmul->k) * part.matmul->n_extent() : 0;
      machine.has_b_in_cache = part.matmul && part.matmul->b_is_packed &&
                               proves_at_most(weights * size_of(part.matmul->b.dtype()), 2 * l2_bytes);
      body = body + as_part_of(whole, schedule_group(part, machine, defaults));
    }
    return body;
  };
  whole.body = body_of(loop.before);
  whole.body = whole.body + nest(group.reduction_axes,
                                 prefetches_of_slices(loop, group.reduction_axes[0]) + body_of(loop.step));
  whole.body = whole.body + body_of(loop.after);
  double step_cost = 1;
  for (const Group& part : loop.step) step_cost += arithmetic_cost(part);
  whole.tiles_per_task =
      max(static_cast<int64_t>(launch_cost / step_cost) / count_of(group.reduction_axes), 1);
  return whole;
}

LoopNest with_loaded_indices(LoopNest nest, const Group& group) {
  nest.body = where_in_range(group.loaded_indices, std::move(nest.body));
  return nest;
}

}  // namespace

LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs) {
  if (group.pattern == Pattern::routine) return {.rule = "routine", .routine = group.routine};
  const auto by_its_rule = [&] {
    if (group.matmul) return matmul_rule(*group.matmul, machine, knobs);
    if (group.pattern == Pattern::stencil) return stencil_rule(group, machine, knobs);
    if (group.pattern == Pattern::recurrence) return recurrence_rule(group, machine);
    return in_tasks(group.pattern, group, ragged_axes(group), machine, knobs);
  };
  LoopNest nest = with_loaded_indices(by_its_rule(), group);
  if (nest.threaded_axis) thread_only(nest, *nest.threaded_axis);
  return nest;
}

LoopNest schedule_in_tasks(const Group& group, const std::vector<Dim>& task_axes, const Machine& machine,
                           Knobs& knobs) {
  const Pattern pattern = pattern_within_task(within_task(group, task_axes));
  return with_loaded_indices(in_tasks(pattern, group, task_axes, machine, knobs), group);
}

}  // namespace opsmith::detail
