#include "opsmith/schedules/analysis/tiling.h"

#include "opsmith/base/sizes.h"

namespace opsmith::detail {

namespace {

/// The room that an axis needs, in any block that it is part of.
Dim capacity_of(const Dim& axis) {
  const Dim& extent = extent_of(axis);
  const std::optional<int64_t> bound = has_index(extent) ? constant_bound(extent) : std::nullopt;
  return bound ? *bound : extent;
}

}  // namespace

std::optional<int64_t> constant_bound(const Dim& size) {
  const Atom* atom = as_atom(size);
  if (atom != nullptr && atom->kind == Atom::Kind::min && (atom->a.is_constant() || atom->b.is_constant())) {
    return atom->a.is_constant() ? atom->a.constant() : atom->b.constant();
  }
  // What is left of a short axis loses its `min`, since it can never fill a block.
  return proves_at_most(size, constant_term(size)) ? std::optional(constant_term(size)) : std::nullopt;
}

Tiling tile(const std::vector<Dim>& axes, const Dim& points, const std::optional<Dim>& shared) {
  std::vector<Dim> sizes(axes.size());
  Dim inner_points = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    sizes[i] = max(points / inner_points, 1);
    constexpr int64_t widest_step = 32;  // Whole steps, should this axis take the lanes.
    if (sizes[i].constant() >= 2 * widest_step) sizes[i] = sizes[i] - (sizes[i] % widest_step);
    inner_points = inner_points * capacity_of(axes[i]);
  }
  return tile_by(axes, sizes, shared);
}

Tiling tile_by(const std::vector<Dim>& axes, const std::vector<Dim>& sizes,
               const std::optional<Dim>& shared) {
  Tiling tiling;
  const auto prepend = [](std::vector<Dim>& list, const Dim& item) { list.insert(list.begin(), item); };
  for (size_t i = axes.size(); i-- > 0;) {
    const Dim& extent = extent_of(axes[i]);
    const Dim size =
        shared == axes[i] ? min(sizes[i], max(ceil_div(extent, Dim(thread_count_symbol)), 1)) : sizes[i];
    if (proves_at_most(extent, size)) {
      prepend(tiling.within, axes[i]);
      prepend(tiling.capacities, capacity_of(axes[i]));
      continue;
    }
    const Dim which = new_index("tile", ceil_div(extent, size));
    prepend(tiling.tiles, which);
    Dim within = 0;
    if (size != 1) {
      within = new_index("i", min(size, extent - (which * size)));
      prepend(tiling.within, within);
      prepend(tiling.capacities, min(size, capacity_of(axes[i])));
    }
    tiling.substitution.set(axes[i], (which * size) + within);
  }
  return tiling;
}

}  // namespace opsmith::detail
