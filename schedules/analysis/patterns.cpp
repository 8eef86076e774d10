#include "opsmith/schedules/analysis/patterns.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/analysis/stencils.h"

namespace opsmith::detail {

namespace {

// A cache line of f32. Shorter rows are laid end to end by the map rule.
constexpr int64_t shortest_transposed_row = 16;
// A reduction is unrolled up to these, beyond which its code outgrows what it saves.
constexpr int64_t most_unrolled_terms = 16;
constexpr int64_t most_unrolled_cost = 200;

bool is_transpose(const Group& group) {
  return crossing_of(group.parallel_axes, group.values()) &&
         !proves_at_most(extent_of(group.parallel_axes.back()), shortest_transposed_row - 1);
}

bool is_window(const Group& group) { return as_window_reduction(group) && !group.outer_writes.empty(); }

bool runs_down_columns(const Group& group) {
  return !group.parallel_axes.empty() &&
         contiguity(group, group.parallel_axes.back()) > contiguity(group, group.reduction_axes.back());
}

bool is_short_reduction(const Group& group) {
  const int64_t terms = count_of(group.reduction_axes).constant().value_or(0);
  if (terms == 0) return false;
  if (is_too_short_for_lanes(terms)) return true;
  return terms <= most_unrolled_terms && terms * cost_of(group.values()) <= most_unrolled_cost &&
         (runs_down_columns(group) || is_too_short_for_lanes(extent_of(group.reduction_axes.back())));
}

void classify_all(std::vector<Group>& groups) {
  for (Group& group : groups) group = classified(std::move(group));
}

TileFusion with_parts_classified(TileFusion fusion) {
  classify_all(fusion.setup);
  classify_all(fusion.parts);
  classify_all(fusion.sequel);
  if (fusion.otherwise) {
    fusion.otherwise = std::make_shared<const TileFusion>(with_parts_classified(*fusion.otherwise));
  }
  return fusion;
}

}  // namespace

Group classified(Group group) {
  group.matmul = nullptr;
  if (group.routine) {
    group.pattern = Pattern::routine;
  } else if (group.step_loop) {
    group = with_parts_changed(std::move(group), classified);
    group.pattern = Pattern::recurrence;
  } else if (find_stencil(group)) {
    group.pattern = Pattern::stencil;
  } else if (std::optional<Matmul> matmul = find_matmul(with_n_axes_joined(group))) {
    group.pattern = Pattern::matmul;
    group.matmul = std::make_shared<const Matmul>(*std::move(matmul));
  } else {
    group.pattern = pattern_within_task(within_task(group, ragged_axes(group)));
  }
  return group;
}

std::vector<FusedKernel> classify(std::vector<FusedKernel> kernels) {
  for (FusedKernel& kernel : kernels) {
    classify_all(kernel.groups);
    if (kernel.tile_fusion) kernel.tile_fusion = with_parts_classified(*kernel.tile_fusion);
  }
  return kernels;
}

std::vector<Dim> ragged_axes(const Group& group) {
  const Dim points = count_of(group.parallel_axes) * count_of(group.reduction_axes);
  std::vector<Dim> axes = group.parallel_axes;
  std::erase_if(axes, [&](const Dim& axis) {
    const auto uses_it = [&](const CheckedIndex& loaded) { return uses(loaded.value, axis); };
    return !depends_on(points, axis) && std::ranges::none_of(group.loaded_indices, uses_it);
  });
  return axes;
}

Group within_task(const Group& group, const std::vector<Dim>& task_axes) {
  Group inner = group;
  for (const Dim& axis : task_axes) std::erase(inner.parallel_axes, axis);
  if (!inner.reduction_axes.empty() && !inner.is_sequential()) put_contiguous_axes_last(inner, group);
  return inner;
}

Pattern pattern_within_task(const Group& group) {
  if (group.scatter_indices) return Pattern::scatter;
  if (group.is_scan()) return Pattern::scan;
  if (group.is_map()) return is_transpose(group) ? Pattern::transpose : Pattern::map;
  if (is_window(group)) return Pattern::window;
  if (is_short_reduction(group)) return Pattern::short_reduction;
  const bool has_columns =
      runs_down_columns(group) && !is_too_short_for_lanes(extent_of(group.parallel_axes.back()));
  return has_columns ? Pattern::column_reduction : Pattern::row_reduction;
}

}  // namespace opsmith::detail
