#include "opsmith/schedules/cpu/matmul/tasks.h"

#include <algorithm>

#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {
namespace {

/// Each share reads all of the packed factor, so there are only as many as the cache asks for.
Dim shares_for_cache(const Group& group, const Roles& roles, int64_t span, const Machine& machine) {
  const int64_t bytes = size_of(roles.packed.dtype());
  if (!roles.is_in_panels) {
    return max(ceil_div(roles.line_count(), (machine.l2_bytes / 3 / (span * bytes)) + 1), 1);
  }
  // The lines should stay in cache from one span to the next, and be enough to hide the fetching of weights.
  const int64_t terms = product_of(extents_of(group.sweep)).constant().value_or(1024);
  const int64_t lines = std::clamp<int64_t>(machine.l2_bytes / (terms * bytes), 160, 384);
  return max((roles.line_count() + (lines / 2)) / lines, 1);
}

/// The number that the shares should be a multiple of, so that no thread is left idle.
Dim shares_for_threads(const Roles& roles, const Dim& other_tasks, const Dim& threads) {
  // With more lines than columns, a thread does better to keep to the lines that it has just written.
  if (roles.is_in_panels && roles.batch.empty() &&
      proves_at_most(extent_of(roles.column) + 1, roles.line_count())) {
    return threads;
  }
  const Dim is_uneven = min(other_tasks % threads, 1);
  return max(is_uneven * min(threads, ceil_div(4 * threads, other_tasks)), 1);
}

}  // namespace

Patch share_out(const Group& group, const Roles& roles, int64_t height, int64_t span, const Machine& machine,
                LoopNest& nest) {
  const auto add_axis = [&](const char* name, const Dim& count) -> Dim {
    return count == 1 && !group.parallel ? 0 : nest.grid.emplace_back(new_index(name, count));
  };
  const Dim& column_count = extent_of(roles.column);
  const Dim line_count = roles.line_count();
  const bool is_part = machine.threads == 1;
  const Dim spans = is_part && proves_at_most(column_count, span) ? 1 : ceil_div(column_count, span);
  const bool shares_lines = group.parallel && std::ranges::count(roles.lines, *group.parallel) > 0;

  Patch patch;
  nest.grid = roles.batch;
  Dim share = 0;
  if (const std::optional<int64_t> bound = constant_bound(line_count); is_part && bound && *bound <= 384) {
    patch.most_lines = height * ceil_div(*bound, height);
    patch.lines = line_count;
  } else {
    const Dim others = max(spans * product_of(extents_of(roles.batch)), 1);
    const Dim rounds =
        shares_lines || is_part ? machine.threads : shares_for_threads(roles, others, machine.threads);
    const Dim shares = max(rounds * ceil_div(shares_for_cache(group, roles, span, machine), rounds), 1);
    patch.most_lines =
        height * named_size(nest, "more_tiles", max(ceil_div(ceil_div(line_count, height), shares), 1));
    share = add_axis("share", ceil_div(line_count, patch.most_lines));
    patch.first_line = share * patch.most_lines;
    patch.lines = min(patch.most_lines, line_count - patch.first_line);
  }
  const Dim which = add_axis("span", spans);
  patch.first_column = which * span;
  patch.columns = min(span, column_count - patch.first_column);
  if (group.parallel) {
    nest.parallel = shares_lines ? share : group.parallel == roles.column ? which : *group.parallel;
  }
  return patch;
}

}  // namespace opsmith::detail
