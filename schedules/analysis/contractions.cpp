#include "opsmith/schedules/analysis/contractions.h"

#include <algorithm>

#include "opsmith/schedules/fusion/draft.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {
namespace {

/// Packing costs a pass over the factor for each of its other axes, and a window repeats its elements too.
/// So unless one is packed already, that with fewer rows of its own is; or else the one that has the output's
/// last axis.
Roles assign_roles(Expr first, Expr second, const std::vector<Dim>& rows, const std::vector<Dim>& sweep) {
  const auto burden = [&](const Expr& own, const Expr& other) {
    const std::vector<Dim> axes = own_rows(own, other, rows);
    if (axes.empty()) return std::tuple(true, true, SIZE_MAX, true);
    return std::tuple(proves_at_most(extent_of(axes.back()), 3), !lies_in_panels(own, axes.back(), sweep),
                      axes.size(), axes.back() != rows.back());
  };
  if (burden(first, second) < burden(second, first)) std::swap(first, second);
  Roles roles{.packed = second,
              .direct = first,
              .column = own_rows(second, first, rows).back(),
              .lines = own_rows(first, second, rows),
              .batch = rows};
  roles.is_in_panels = lies_in_panels(second, roles.column, sweep);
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

/// Whether the stage is a weighted sum over windows.
bool is_filter(const Stage& stage) {
  const Reduce* reduce = stage.reduction();
  return reduce != nullptr && is_sum_of_products(reduce->combine, reduce->value) &&
         std::ranges::any_of(reduce->value->operands, [&](const Expr& factor) {
           return !find_slides(factor, without_units(stage.indices), without_units(reduce->axes))
                       .slides.empty();
         });
}

}  // namespace

Expr stored_factor(const Stage& owner, Expr factor, const std::optional<Dim>& last) {
  std::vector<Dim> axes = owner.indices;
  std::ranges::copy(owner.inner_axes(), std::back_inserter(axes));
  std::erase_if(axes, [&](const Dim& axis) { return !uses(factor, axis); });
  std::vector<Dim> positions = axes;
  const Sliding sliding = find_slides(factor, owner.indices, owner.inner_axes());
  factor = sliding.value;
  for (const Slide& slide : sliding.slides) {
    std::ranges::replace(axes, slide.row, slide.place);
    std::ranges::replace(positions, slide.row, slide.position());
    std::erase(axes, slide.tap);
    std::erase(positions, slide.tap);
  }
  // In the order of what it reads, so that storing it is no transpose.
  std::vector<Dim> order;
  for (const Expr& node : loads_in({factor})) {
    for (const Expr& index : node->operands) std::ranges::copy(indices_in(index), std::back_inserter(order));
  }
  std::vector<std::pair<Dim, Dim>> pairs(axes.size());
  std::ranges::transform(axes, positions, pairs.begin(),
                         [](const Dim& axis, const Dim& position) { return std::pair(axis, position); });
  std::ranges::stable_sort(pairs, {}, [&](const auto& pair) {
    return std::pair(last && depends_on(pair.second, *last),
                     std::ranges::find(order, pair.first) - order.begin());
  });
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

bool uses(const Expr& value, const Dim& axis) { return std::ranges::count(indices_in(value), axis) > 0; }

bool uses_any(const Expr& value, const std::vector<Dim>& axes) {
  const std::vector<Dim> used = indices_in(value);
  return std::ranges::find_first_of(used, axes) != used.end();
}

std::vector<Dim> own_rows(const Expr& own, const Expr& other, std::vector<Dim> rows) {
  std::erase_if(rows, [&](const Dim& row) { return !uses(own, row) || uses(other, row); });
  return rows;
}

bool is_sum_of_products(Op combine, const Expr& value) {
  return combine == Op::add && (value->op == Op::multiply || is_dot_product(value)) &&
         size_of(value.dtype()) >= 4;
}

std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows) {
  if (!is_sum_of_products(combine, value)) return std::nullopt;
  const Expr& a = value->operands[0];
  const Expr& b = value->operands[1];
  const bool is_packed = std::ranges::any_of(
      loads_in({b}), [](const Expr& node) { return holds_packed_weights(tensor_of(node)); });
  if ((own_rows(a, b, rows).empty() && !is_packed) || own_rows(b, a, rows).empty()) return std::nullopt;
  return std::pair(a, b);
}

bool is_contraction(const Stage& stage) {
  const Reduce* reduce = stage.reduction();
  return reduce != nullptr &&
         contraction_factors(reduce->combine, reduce->value, without_units(stage.indices));
}

std::optional<Roles> contraction_roles(const Group& group) {
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.row_writes.empty()) return std::nullopt;
  const Dim points = product_of(extents_of(group.sweep));
  const auto factors = contraction_factors(group.folds[0].combine, group.folds[0].value, group.rows);
  if (!factors || group.sweep.empty() || points == 0 || has_index(points)) return std::nullopt;
  return assign_roles(factors->first, factors->second, group.rows, group.sweep);
}

Group with_columns_joined(const Group& group) {
  if (!contraction_roles(group) || group.parallel) return group;
  const std::vector<Expr>& factors = group.folds[0].value->operands;
  for (const int side : {1, 0}) {
    for (std::vector<Dim> own = own_rows(factors[side], factors[1 - side], group.rows); own.size() > 1;
         own.erase(own.begin())) {
      const Dim column = new_index("i", product_of(extents_of(own)));
      const Substitution join(own, unflatten(column, extents_of(own)));
      if (!lies_in_panels(Rewriter(join)(factors[side]), column, group.sweep)) continue;
      Group joined = substituted(group, join);
      for (const Dim& row : own) std::erase(joined.rows, row);
      joined.rows.push_back(column);
      return joined;
    }
  }
  return group;
}

std::vector<Tensor> split_grouped_contractions(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    const Reduce* reduce = stage.reduction();
    if (reduce == nullptr || !is_sum_of_products(reduce->combine, reduce->value) || is_contraction(stage)) {
      return make_tensor(std::move(stage));
    }
    std::vector<Dim> sizes;
    for (const Expr& node : post_order({reduce->value})) sizes.push_back(node->size);
    for (int axis = 0; axis < stage.shape.rank(); ++axis) {
      const Dim row = stage.indices[axis];
      const int64_t size = divisor_of(row, sizes).value_or(0).constant().value_or(0);
      if (size < 4) continue;
      const std::vector<Dim> halves = new_indices({extent_of(row) / size, size});
      const auto with_halves = [&](const Dim& group, const Dim& within) {
        std::vector<Dim> indices = stage.indices;
        indices[axis] = within;
        indices.insert(indices.begin() + axis, group);
        return indices;
      };
      Stage split = stage;
      split.indices = with_halves(halves[0], halves[1]);
      split.shape = extents_of(split.indices);
      split.body = Reduce{reduce->combine, reduce->axes,
                          Rewriter({{row}, {(halves[0] * size) + halves[1]}})(reduce->value)};
      if (!is_contraction(split)) continue;
      split.is_fence = false;
      stage.body = Map{element(make_tensor(std::move(split)), with_halves(row / size, row % size))};
      break;
    }
    return make_tensor(std::move(stage));
  });
}

std::vector<Tensor> store_direct_factors(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    const Reduce* reduce = stage.reduction();
    std::vector<Dim> rows = stage.indices;
    std::erase_if(rows, [](const Dim& row) { return extent_of(row) == 1; });
    if (const auto factors =
            reduce != nullptr ? contraction_factors(reduce->combine, reduce->value, rows) : std::nullopt) {
      const Roles roles = assign_roles(factors->first, factors->second, rows, /*sweep=*/{});
      if (cost_of({roles.direct}) > 0) {
        const Expr direct = stored_factor(stage, roles.direct);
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
    const bool is_depthwise = is_filter(*stage_of(stage)) && !is_contraction(*stage_of(stage));
    if (is_depthwise || is_contraction(*stage_of(stage))) {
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
    if (open_uses[*region] == 0 && !is_depthwise) ends.push_back(stage);
    if (!stage->is_fence) regions[stage_of(stage)] = *region;
    open_uses[*region] += readers[stage_of(stage)];
  }
  return ends;
}

}  // namespace opsmith::detail
