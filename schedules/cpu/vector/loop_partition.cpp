#include "opsmith/schedules/cpu/vector/loop_partition.h"

#include <algorithm>

namespace opsmith::detail {

std::vector<Dim> borders_along(const Dim& axis, const std::vector<Expr>& values) {
  constexpr size_t max_borders = 4;  // Each adds a copy of the loop.
  std::vector<Dim> borders;
  // Adds the first position where `difference < 0` changes, if it is strictly inside and can be put in order.
  const auto add_sign_change = [&](const Dim& difference) {
    const Dim stride = stride_of(difference, axis).value_or(0);
    if (stride != 1 && stride != -1) return;
    const Dim border = stride == 1 ? axis - difference : axis + difference + 1;
    const auto is_ordered = [&](const Dim& other) {
      return other != border && (proves_at_most(other, border) || proves_at_most(border, other));
    };
    if (has_index(border) || !proves_nonnegative(border) || !proves_at_most(border, extent_of(axis)) ||
        border == 0 || border == extent_of(axis) || !std::ranges::all_of(borders, is_ordered) ||
        borders.size() == max_borders) {
      return;
    }
    borders.insert(
        std::ranges::find_if(borders, [&](const Dim& other) { return proves_at_most(border, other); }),
        border);
  };
  const std::vector<Expr> nodes = post_order(values);
  for (const Expr& node : nodes) {
    if (const std::optional<Dim> difference = compared_sizes(node)) add_sign_change(*difference);
  }
  if (!borders.empty()) return borders;  // A formula's clamps mostly serve the side that its selects drop.
  for (const Expr& node : nodes) {
    for_each_atom(node->size, [&](const AtomPtr& atom) {
      if (atom->kind != Atom::Kind::min && atom->kind != Atom::Kind::max) return;
      const Dim moving_less_fixed = depends_on(atom->a, axis) ? atom->a - atom->b : atom->b - atom->a;
      add_sign_change(atom->kind == Atom::Kind::max ? moving_less_fixed : -moving_less_fixed);
    });
  }
  return borders;
}

std::vector<LoopPartition> partition_along(const Dim& axis, const std::vector<Write>& writes) {
  const auto writes_from = [&](const Dim& position) {
    Rewriter shift({{axis}, {position}});
    return rewritten(writes, shift);
  };
  std::vector<Dim> ends = borders_along(axis, values_of(writes));
  ends.push_back(extent_of(axis));
  std::vector<LoopPartition> partitions;
  Dim start = 0;
  for (const Dim& end : ends) {
    // Partitions of one length, give or take an odd element, share a loop, and often their loads too.
    const Dim shared = partitions.empty() ? 0 : extent_of(partitions[0].axis);
    if (!partitions.empty() && proves_at_most(shared, end - start) &&
        proves_at_most(end - start, shared + 1)) {
      std::ranges::copy(writes_from(start + partitions[0].axis), std::back_inserter(partitions[0].writes));
      start = start + shared;
    }
    if (const Dim within = new_index("i", end - start); end != start) {
      partitions.push_back({within, writes_from(start + within)});
    }
    start = end;
  }
  return partitions;
}

}  // namespace opsmith::detail
