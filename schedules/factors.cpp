#include "opsmith/schedules/factors.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

bool uses(const Expr& value, const Dim& axis) { return std::ranges::count(indices_in(value), axis) > 0; }

/// The rows that `own` uses and `other` does not.
std::vector<Dim> own_rows(const Expr& own, const Expr& other, std::vector<Dim> rows) {
  std::erase_if(rows, [&](const Dim& row) { return !uses(own, row) || uses(other, row); });
  return rows;
}

/// Packing costs a pass over the factor for each of its other axes, and a window repeats its elements too.
/// So the factor with fewer rows of its own is packed; or else the one that has the output's last axis.
Roles assign_roles(Expr first, Expr second, const std::vector<Dim>& rows) {
  const auto burden = [&](const Expr& own, const Expr& other) {
    const std::vector<Dim> axes = own_rows(own, other, rows);
    return std::tuple(proves_at_most(extent_of(axes.back()), 3), axes.size(), axes.back() != rows.back());
  };
  if (burden(first, second) < burden(second, first)) std::swap(first, second);
  Roles roles{.packed = second,
              .direct = first,
              .column = own_rows(second, first, rows).back(),
              .lines = own_rows(first, second, rows),
              .batch = rows};
  // Two axes are lines enough to repay the packing, unless they are as short as a window.
  auto first_line = roles.lines.end() - std::min<ptrdiff_t>(std::ssize(roles.lines), 2);
  while (first_line != roles.lines.begin() &&
         proves_at_most(product_of(extents_of({first_line, roles.lines.end()})), 32)) {
    --first_line;
  }
  roles.lines.erase(roles.lines.begin(), first_line);
  std::erase_if(roles.batch, [&](const Dim& row) {
    return row == roles.column || std::ranges::count(roles.lines, row) > 0;
  });
  return roles;
}

/// `stride * row + dilation * tap`, if one of `sizes` uses the two like that.
std::optional<Dim> window_position(const std::vector<Dim>& sizes, const Dim& row, const Dim& tap) {
  std::optional<Dim> position;
  const auto look_at = [&](const Dim& size) {
    const int64_t stride = stride_of(size, row).value_or(0).constant().value_or(0);
    const int64_t dilation = stride_of(size, tap).value_or(0).constant().value_or(0);
    if (stride > 0 && dilation > 0 && std::min(stride, dilation) == 1) {
      position = (stride * row) + (dilation * tap);
    }
  };
  for (const Dim& size : sizes) {
    look_at(size);
    for_each_atom(size, [&](const AtomPtr& atom) {
      look_at(atom->a);
      look_at(atom->b);
    });
  }
  return position;
}

/// The factor as a read of a stage of its own. A window's row and tap become one axis there, so that a padded
/// image is stored once, and not once for each tap.
Expr stored(const Stage& owner, Expr factor) {
  std::vector<Dim> axes = owner.indices;
  std::ranges::copy(owner.inner_axes(), std::back_inserter(axes));
  std::erase_if(axes, [&](const Dim& axis) { return !uses(factor, axis); });
  std::vector<Dim> positions = axes;
  for (const Dim& tap : owner.inner_axes()) {
    for (const Dim& row : owner.indices) {
      std::vector<Dim> sizes;
      for (const Expr& node : post_order({factor})) sizes.push_back(node->size);
      const std::optional<Dim> position = window_position(sizes, row, tap);
      if (!position || !proves_at_most(1, extent_of(tap)) || std::ranges::count(positions, row) == 0 ||
          std::ranges::count(positions, tap) == 0) {
        continue;
      }
      const Dim last = Substitution({row, tap}, {extent_of(row) - 1, extent_of(tap) - 1})(*position);
      const Dim merged = new_index("i", max(last + 1, 0));
      const Substitution merge({row, tap}, stride_of(*position, row) == Dim(1) ? std::vector<Dim>{merged, 0}
                                                                               : std::vector<Dim>{0, merged});
      if (Substitution({merged}, {*position})(merge(sizes)) != sizes) continue;
      factor = Rewriter(merge)(factor);
      std::ranges::replace(axes, row, merged);
      std::ranges::replace(positions, row, *position);
      std::erase(axes, tap);
      std::erase(positions, tap);
    }
  }
  // In the order of what it reads, so that storing it is no transpose.
  std::vector<Dim> order;
  for (const Expr& node : loads_in({factor})) {
    for (const Expr& index : node->operands) std::ranges::copy(indices_in(index), std::back_inserter(order));
  }
  std::vector<std::pair<Dim, Dim>> pairs(axes.size());
  std::ranges::transform(axes, positions, pairs.begin(),
                         [](const Dim& axis, const Dim& position) { return std::pair(axis, position); });
  std::ranges::stable_sort(
      pairs, {}, [&](const auto& pair) { return std::ranges::find(order, pair.first) - order.begin(); });
  for (size_t i = 0; i < pairs.size(); ++i) std::tie(axes[i], positions[i]) = pairs[i];
  return element(make_tensor({.name = "factor",
                              .location = owner.location,
                              .node = owner.node,
                              .dtype = factor.dtype(),
                              .shape = extents_of(axes),
                              .indices = axes,
                              .body = Map{factor}}),
                 positions);
}

}  // namespace

std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows) {
  if (combine != Op::add || value->op != Op::multiply || size_of(value.dtype()) < 4) {
    return std::nullopt;
  }
  const Expr& a = value->operands[0];
  const Expr& b = value->operands[1];
  if (own_rows(a, b, rows).empty() || own_rows(b, a, rows).empty()) return std::nullopt;
  return std::pair(a, b);
}

std::optional<Roles> contraction_roles(const Group& group) {
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.row_writes.empty()) return std::nullopt;
  const Dim points = product_of(extents_of(group.sweep));
  const auto factors = contraction_factors(group.folds[0].combine, group.folds[0].value, group.rows);
  if (!factors || points == 0 || has_index(points)) return std::nullopt;
  return assign_roles(factors->first, factors->second, group.rows);
}

std::vector<Tensor> store_direct_factors(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    const Reduce* reduce = stage.reduction();
    std::vector<Dim> rows = stage.indices;
    std::erase_if(rows, [](const Dim& row) { return extent_of(row) == 1; });
    if (const auto factors =
            reduce != nullptr ? contraction_factors(reduce->combine, reduce->value, rows) : std::nullopt) {
      const Roles roles = assign_roles(factors->first, factors->second, rows);
      if (cost_of({roles.direct}) > 0) {
        const Expr direct = stored(stage, roles.direct);
        const bool is_first = node_of(roles.direct) == node_of(factors->first);
        stage.body = Reduce{Op::add, reduce->axes, is_first ? direct * roles.packed : roles.packed * direct};
      }
    }
    return make_tensor(std::move(stage));
  });
}

std::vector<Tensor> ends_of_contractions(const std::vector<Tensor>& stages,
                                         const std::vector<Tensor>& results) {
  std::unordered_map<const Stage*, std::vector<const Stage*>> producers;
  std::unordered_map<const Stage*, int> readers;
  for (const Tensor& result : results) ++readers[stage_of(result)];
  for (const Tensor& stage : stages) {
    std::vector<const Stage*>& own = producers[stage_of(stage)];
    for (const Expr& read : reads_of(stage)) {
      if (std::ranges::count(own, stage_of(tensor_of(read))) == 0) {
        ++readers[own.emplace_back(stage_of(tensor_of(read)))];
      }
    }
  }

  // A *region* is a contraction with the maps after it. It ends at a map that leaves none of its values
  // wanted elsewhere.
  std::unordered_map<const Stage*, size_t> regions;
  std::vector<int> open_uses;
  std::vector<Tensor> ends;
  for (const Tensor& stage : stages) {
    std::optional<size_t> region;
    std::vector<Dim> rows = stage->indices;
    std::erase_if(rows, [](const Dim& row) { return extent_of(row) == 1; });
    if (const Reduce* reduce = stage->reduction();
        reduce != nullptr && contraction_factors(reduce->combine, reduce->value, rows)) {
      region = open_uses.size();
      open_uses.push_back(0);
    }
    for (const Stage* producer : producers[stage_of(stage)]) {
      if (stage->as<Map>() == nullptr || !regions.contains(producer) ||
          producer->shape.element_count() != stage.shape().element_count()) {
        continue;
      }
      --open_uses[regions[producer]];
      region = std::max(region.value_or(0), regions[producer]);
    }
    if (!region) continue;
    if (open_uses[*region] == 0) ends.push_back(stage);
    if (!stage->is_fence) regions[stage_of(stage)] = *region;
    open_uses[*region] += readers[stage_of(stage)];
  }
  return ends;
}

}  // namespace opsmith::detail
