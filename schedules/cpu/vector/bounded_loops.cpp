#include "opsmith/schedules/cpu/vector/bounded_loops.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/guards.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {

Body loops_within(const std::vector<Dim>& margins, std::vector<Dim> axes, Write write,
                  const Machine& machine) {
  std::vector<Dim> bounding;
  Substitution shift;
  size_t plain_loops = 0;  // Those that a bound depends on, and all that lie outside them.
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim axis = axes[i];
    Dim first = 0;
    Dim end = extent_of(axis);
    for (const Dim& margin : margins) {
      const int64_t slope = stride_of(margin, axis).value_or(0).constant().value_or(0);
      const auto is_used = [&](const Dim& inner) { return depends_on(margin, inner); };
      if (slope == 0 || std::ranges::any_of(std::span(axes).subspan(i + 1), is_used)) continue;
      bounding.push_back(margin);
      const Dim rest = shift(margin - (slope * axis));
      if (slope > 0) first = max(first, ceil_div(-rest, slope));
      if (slope < 0) end = min(end, (rest / -slope) + 1);
    }
    if (first == 0 && end == extent_of(axis)) continue;
    const Dim count = max(end - first, 0);
    axes[i] = new_index("i", count);
    shift.set(axis, first + axes[i]);
    for (size_t outer = plain_loops; outer < i; ++outer) {
      if (depends_on(count, axes[outer])) plain_loops = outer + 1;
    }
  }
  write.value = assuming(bounding, write.value);
  Rewriter rewrite(shift);
  if (count_of(axes) == 0) return {};
  const auto inner = axes.begin() + static_cast<ptrdiff_t>(plain_loops);
  return nest({axes.begin(), inner}, merged_loops({inner, axes.end()}, rewritten({write}, rewrite), machine));
}

Body merged_loops(const std::vector<Dim>& axes, const std::vector<Write>& writes, const Machine& machine) {
  const Group merged = simplify_axes({.parallel_axes = axes, .outer_writes = writes});
  return map_loops(merged.parallel_axes, merged.outer_writes, machine);
}

}  // namespace opsmith::detail
