#include "opsmith/schedules/tiling.h"

namespace opsmith::detail {

Tiling tile(const std::vector<Dim>& axes, const Dim& points) {
  Tiling tiling;
  const auto prepend = [](std::vector<Dim>& list, const Dim& item) { list.insert(list.begin(), item); };
  Dim inner_points = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const Dim& extent = extent_of(axes[i]);
    Dim size = max(points / inner_points, 1);
    if (size.constant() >= 64) size = size - (size % 32);  // Whole vectors, should this axis take the lanes.
    inner_points = inner_points * extent;
    if (proves_at_most(extent, size)) {
      prepend(tiling.within, axes[i]);
      prepend(tiling.capacities, extent);
      continue;
    }
    const Dim which = new_index("tile", ceil_div(extent, size));
    prepend(tiling.tiles, which);
    Dim within = 0;
    if (size != 1) {
      within = new_index("i", min(size, extent - (which * size)));
      prepend(tiling.within, within);
      prepend(tiling.capacities, min(size, extent));
    }
    tiling.substitution.set(axes[i], (which * size) + within);
  }
  return tiling;
}

}  // namespace opsmith::detail
