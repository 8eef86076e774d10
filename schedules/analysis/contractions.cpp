#include "opsmith/schedules/analysis/contractions.h"

#include <algorithm>
#include <unordered_map>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {

namespace {

constexpr int64_t shortest_n = 4;   // Fewer columns leave most of any vector empty.
constexpr int64_t shortest_m = 33;  // Fewer rows do not repay packing B again for each point of the batch.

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

bool is_sum_of_products(Op combine, const Expr& value) {
  return combine == Op::add && (value->op == Op::multiply || is_dot_product(value)) &&
         size_of(value.dtype()) >= 4;
}

bool is_contraction(Op combine, const Expr& value, const std::vector<Dim>& parallel_axes) {
  if (!is_sum_of_products(combine, value)) return false;
  const Expr& first = value->operands[0];
  const Expr& second = value->operands[1];
  const bool is_packed = std::ranges::any_of(
      loads_in({second}), [](const Expr& node) { return tensor_of(node)->weight_layout.is_in_panels; });
  return (is_packed || !own_axes(first, second, parallel_axes).empty()) &&
         !own_axes(second, first, parallel_axes).empty();
}

bool is_contraction(const Stage& stage) {
  const Reduce* reduce = stage.reduction();
  return reduce != nullptr && is_contraction(reduce->combine, reduce->value, without_units(stage.indices));
}

Matmul as_matmul(const Expr& product, const std::vector<Dim>& parallel_axes, const std::vector<Dim>& k) {
  // What speaks against a factor as B, the weightiest first. Packing costs a pass over it for each of its own
  // axes but N, and stores are cheapest if N is the output's last axis.
  const auto drawbacks = [&](const Expr& b, const Expr& a) {
    const std::vector<Dim> own = own_axes(b, a, parallel_axes);
    if (own.empty()) return std::tuple(true, true, SIZE_MAX, true);
    const Dim& n = own.back();
    return std::tuple(proves_at_most(extent_of(n), shortest_n - 1), !lies_in_panels(b, n, k), own.size(),
                      n != parallel_axes.back());
  };
  Expr a = product->operands[0];
  Expr b = product->operands[1];
  if (drawbacks(a, b) < drawbacks(b, a)) std::swap(a, b);
  const Dim n = own_axes(b, a, parallel_axes).back();

  // M is the last two of A's own axes, and more while it is short.
  std::vector<Dim> m = own_axes(a, b, parallel_axes);
  auto first = m.end() - std::min<ptrdiff_t>(std::ssize(m), 2);
  while (first != m.begin() && proves_at_most(count_of({first, m.end()}), shortest_m - 1)) --first;
  m.erase(m.begin(), first);

  std::vector<Dim> batch = parallel_axes;
  std::erase_if(batch, [&](const Dim& axis) { return axis == n || std::ranges::count(m, axis) > 0; });
  return {.a = a,
          .b = b,
          .product = product,
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .b_is_packed = lies_in_panels(b, n, k)};
}

std::optional<Matmul> find_matmul(const Group& group) {
  if (group.is_stencil || group.reductions.size() != 1 || !group.inner_writes.empty() ||
      group.outer_writes.empty()) {
    return std::nullopt;
  }
  const Reduction& sum = group.reductions[0];
  const Dim k_extent = count_of(group.reduction_axes);
  if (!is_contraction(sum.combine, sum.value, group.parallel_axes) || group.reduction_axes.empty() ||
      k_extent == 0 || has_index(k_extent)) {
    return std::nullopt;
  }
  Matmul matmul = as_matmul(sum.value, group.parallel_axes, group.reduction_axes);
  matmul.total = sum.total;
  matmul.epilogue = group.outer_writes;
  matmul.threaded_axis = group.threaded_axis;
  return matmul;
}

Group with_n_axes_joined(const Group& group) {
  if (!find_matmul(group) || group.threaded_axis) return group;
  const std::vector<Expr>& factors = group.reductions[0].value->operands;
  for (const int side : {1, 0}) {
    for (std::vector<Dim> own = own_axes(factors[side], factors[1 - side], group.parallel_axes);
         own.size() > 1; own.erase(own.begin())) {
      const Dim n = new_index("i", product_of(extents_of(own)));
      const Substitution join(own, unflatten(n, extents_of(own)));
      if (!lies_in_panels(Rewriter(join)(factors[side]), n, group.reduction_axes)) continue;
      Group joined = substituted(group, join);
      for (const Dim& axis : own) std::erase(joined.parallel_axes, axis);
      joined.parallel_axes.push_back(n);
      return joined;
    }
  }
  return group;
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
    const bool is_depthwise =
        is_filter(*stage_of(stage)) && !is_contraction(*stage_of(stage)) && !stage->is_stencil;
    if (is_depthwise || stage->is_stencil || is_contraction(*stage_of(stage))) {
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
