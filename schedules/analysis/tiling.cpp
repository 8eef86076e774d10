#include "opsmith/schedules/analysis/tiling.h"

#include <algorithm>

#include "opsmith/base/sizes.h"

namespace opsmith::detail {

Dim most_of(const Dim& size) {
  if (!has_index(size)) return size;
  const Atom* atom = as_atom(size);
  if (atom != nullptr && atom->kind == Atom::Kind::min && (!has_index(atom->a) || !has_index(atom->b))) {
    return has_index(atom->a) ? atom->b : atom->a;
  }
  // What is left of a short axis loses its `min`. Terms that take away only make a size smaller.
  Dim total = constant_term(size);
  for (const Term& term : terms(size)) {
    if (term.coefficient < 0 &&
        std::ranges::any_of(term.factors, [](const AtomPtr& each) { return each->has_index; })) {
      continue;
    }
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      product = product * (atom != nullptr ? size : most_of(as_dim(factor)));
    }
    total = total + product;
  }
  return total;
}

std::optional<int64_t> constant_bound(const Dim& size) {
  const Dim most = most_of(size);
  const Atom* atom = as_atom(most);
  if (atom != nullptr && atom->kind == Atom::Kind::min && (atom->a.is_constant() || atom->b.is_constant())) {
    return atom->a.is_constant() ? atom->a.constant() : atom->b.constant();
  }
  return most.is_constant() || proves_at_most(most, constant_term(most)) ? std::optional(constant_term(most))
                                                                         : std::nullopt;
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
