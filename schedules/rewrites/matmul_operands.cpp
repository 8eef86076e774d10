#include "opsmith/schedules/rewrites/matmul_operands.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {

std::vector<Tensor> split_grouped_contractions(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    const Reduce* reduce = stage.reduction();
    if (reduce == nullptr || !is_sum_of_products(reduce->combine, reduce->value) || is_contraction(stage)) {
      return make_tensor(std::move(stage));
    }
    std::vector<Dim> sizes;
    for (const Expr& node : post_order({reduce->value})) sizes.push_back(node->size);
    for (int axis = 0; axis < stage.shape.rank(); ++axis) {
      const Dim whole = stage.indices[axis];
      const int64_t size = divisor_of(whole, sizes).value_or(0).constant().value_or(0);
      if (size < 2) continue;
      const std::vector<Dim> halves = new_indices({extent_of(whole) / size, size});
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
                          Rewriter({{whole}, {(halves[0] * size) + halves[1]}})(reduce->value)};
      if (!is_contraction(split)) continue;
      split.is_fence = false;
      stage.body = Map{element(make_tensor(std::move(split)), with_halves(whole / size, whole % size))};
      break;
    }
    return make_tensor(std::move(stage));
  });
}

bool is_worth_storing(const Expr& a, const std::vector<Dim>& k_axes) {
  const std::vector<Dim> k = without_units(k_axes);
  const bool widens_rows = is_widened_load(a) && k.size() == 1 && !a->operands[0]->operands.empty() &&
                           a->operands[0]->operands.back()->size == k[0];
  return cost_of({a}) > 0 && !widens_rows;
}

std::vector<Tensor> store_computed_operands(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    if (!is_contraction(stage)) return make_tensor(std::move(stage));
    const Reduce& sum = *stage.reduction();
    const Matmul matmul = as_matmul(sum.value, without_units(stage.indices), /*k=*/{});
    if (is_worth_storing(matmul.a, sum.axes)) {
      const Expr a = stored_factor(stage, matmul.a);
      const bool is_first = node_of(matmul.a) == node_of(sum.value->operands[0]);
      stage.body = Reduce{Op::add, sum.axes, is_first ? a * matmul.b : matmul.b * a};
    }
    return make_tensor(std::move(stage));
  });
}

Expr stored_factor(const Stage& owner, Expr factor, const std::optional<Dim>& last) {
  std::vector<Dim> axes = owner.indices;
  std::ranges::copy(owner.inner_axes(), std::back_inserter(axes));
  std::erase_if(axes, [&](const Dim& axis) { return !uses(factor, axis); });
  std::vector<Dim> positions = axes;
  const Sliding sliding = find_slides(factor, owner.indices, owner.inner_axes());
  factor = sliding.value;
  for (const Slide& slide : sliding.slides) {
    std::ranges::replace(axes, slide.output, slide.place);
    std::ranges::replace(positions, slide.output, slide.position());
    std::erase(axes, slide.tap);
    std::erase(positions, slide.tap);
  }
  // In the order of what it reads, so that storing it is no transpose.
  const std::vector<Dim> order = in_memory_order(factor);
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

}  // namespace opsmith::detail
