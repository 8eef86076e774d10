#include "opsmith/schedules/analysis/axes.h"

#include <algorithm>

namespace opsmith::detail {

namespace {

/// Every size and offset that the group's axes can occur in.
std::vector<Dim> dims_of(const Group& group) {
  std::vector<Dim> dims = extents_of(group.reduction_axes);
  for (const Write& write : group.writes()) dims.push_back(write.offset);
  for (const Expr& node : post_order(group.values())) {
    if (node->op == Op::size) dims.push_back(node->size);
  }
  return dims;
}

using AxisList = std::vector<Dim> Group::*;

void merge_axes(Group& group, AxisList list) {
  for (size_t i = (group.*list).size(); i-- > 1;) {
    const Dim outer = (group.*list)[i - 1];
    const Dim inner = (group.*list)[i];
    if (group.threaded_axis == outer || group.threaded_axis == inner) continue;
    const Dim both =
        new_index(list == &Group::parallel_axes ? "i" : "k", extent_of(outer) * extent_of(inner));
    const Substitution merge({outer, inner}, {0, both});
    const Substitution unmerge({both}, {(outer * extent_of(inner)) + inner});
    if (!std::ranges::all_of(dims_of(group), [&](const Dim& dim) { return unmerge(merge(dim)) == dim; })) {
      continue;
    }
    (group.*list)[i - 1] = both;
    (group.*list).erase((group.*list).begin() + static_cast<ptrdiff_t>(i));
    group = substituted(std::move(group), merge);
  }
}

void split_axes(Group& group, AxisList list) {
  for (size_t i = 0; i < (group.*list).size();) {
    const Dim axis = (group.*list)[i];
    const std::optional<Dim> divisor = divisor_of(axis, dims_of(group));
    if (!divisor || group.threaded_axis == axis) {
      ++i;
      continue;
    }
    const Dim outer = new_index("i", divide_terms(extent_of(axis), *divisor).first);
    const Dim inner = new_index("i", *divisor);
    (group.*list)[i] = inner;
    (group.*list).insert((group.*list).begin() + static_cast<ptrdiff_t>(i), outer);
    group = substituted(std::move(group), {{axis}, {(outer * *divisor) + inner}});
  }
}

}  // namespace

bool uses(const Expr& value, const Dim& axis) { return std::ranges::count(indices_in(value), axis) > 0; }

bool uses_any(const Expr& value, const std::vector<Dim>& axes) { return !used_by(value, axes).empty(); }

std::vector<Dim> used_by(const Expr& value, std::vector<Dim> axes) {
  const std::vector<Dim> used = indices_in(value);
  std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(used, axis) == 0; });
  return axes;
}

std::vector<Dim> own_axes(const Expr& own, const Expr& other, std::vector<Dim> axes) {
  axes = used_by(own, std::move(axes));
  std::erase_if(axes, [&](const Dim& axis) { return uses(other, axis); });
  return axes;
}

std::vector<Dim> without_units(std::vector<Dim> axes) {
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
  return axes;
}

std::vector<Dim> in_memory_order(const Expr& value) {
  std::vector<Dim> order;
  for (const Expr& node : loads_in({value})) {
    for (const Expr& index : node->operands) std::ranges::copy(indices_in(index), std::back_inserter(order));
  }
  return order;
}

std::optional<std::vector<Dim>> decode_offset(const Dim& offset, std::vector<Dim> axes) {
  std::vector<Dim> digits;
  while (!axes.empty()) {
    const Dim stride = count_of(digits);
    const auto next =
        std::ranges::find_if(axes, [&](const Dim& axis) { return stride_of(offset, axis) == stride; });
    if (next == axes.end()) return std::nullopt;
    digits.insert(digits.begin(), *next);
    axes.erase(next);
  }
  return flatten(digits, extents_of(digits)) == offset ? std::optional(digits) : std::nullopt;
}

std::optional<Dim> divisor_of(const Dim& axis, const std::vector<Dim>& dims) {
  std::optional<Dim> divisor;
  for (const Dim& dim : dims) {
    for_each_atom(dim, [&](const AtomPtr& atom) {
      if (atom->kind != Atom::Kind::quotient || atom->a != axis || has_index(atom->b)) return;
      if (divide_terms(extent_of(axis), atom->b).second == 0) divisor = atom->b;
    });
  }
  return divisor;
}

Group simplify_axes(Group group) {
  if (group.step_loop) return with_parts_changed(std::move(group), simplify_axes);
  for (const AxisList list : {&Group::parallel_axes, &Group::reduction_axes}) {
    merge_axes(group, list);
    split_axes(group, list);
    merge_axes(group, list);
  }
  return group;
}

}  // namespace opsmith::detail
