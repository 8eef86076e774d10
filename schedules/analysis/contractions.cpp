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
// A costlier term hides its own loads, and a copy of it for each register would be much code.
constexpr int most_pairwise_cost = 12;
constexpr int64_t shortest_pairwise_side = 8;  // Of M, N and K. Less does not repay packing B.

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

namespace {

Matmul with_roles(Expr a, Expr b, const Expr& product, const std::vector<Dim>& parallel_axes,
                  const std::vector<Dim>& k) {
  // What speaks against a factor as B, the weightiest first. Packing costs a pass over it for each of its own
  // axes but N, and stores are cheapest if N is the output's last axis.
  const auto drawbacks = [&](const Expr& factor, const Expr& other) {
    const std::vector<Dim> own = own_axes(factor, other, parallel_axes);
    if (own.empty()) return std::tuple(true, true, SIZE_MAX, true);
    const Dim& n = own.back();
    return std::tuple(proves_at_most(extent_of(n), shortest_n - 1), !lies_in_panels(factor, n, k), own.size(),
                      n != parallel_axes.back());
  };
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

/// The largest parts of the term that leave out a parallel axis. Two have to stand as a contraction's factors
/// do, and any others, such as a weight for each k, may use only the axes that those share.
std::optional<Matmul> as_pairwise(const Reduction& reduction, const std::vector<Dim>& parallel_axes,
                                  const std::vector<Dim>& k) {
  const Expr& term = reduction.value;
  const size_t all = used_by(term, parallel_axes).size();
  if (all < 2 || reduction.is_scan || reduction.combine == Op::multiply || size_of(term.dtype()) < 4 ||
      cost_of({term}) > most_pairwise_cost || proves_at_most(count_of(k), shortest_pairwise_side - 1)) {
    return std::nullopt;
  }
  const auto axis_count = [&](const Expr& node) { return used_by(node, parallel_axes).size(); };
  std::vector<Expr> parts;
  for (const Expr& node : post_order({term}, [&](const Expr& node) { return axis_count(node) < all; })) {
    if (axis_count(node) < all) {
      parts.push_back(node);
    } else if (node->op == Op::read || node->op == Op::size) {
      return std::nullopt;
    }
  }
  std::ranges::stable_sort(parts, std::greater(), axis_count);
  const auto fits = [&](const Expr& part) { return part.dtype() == term.dtype(); };
  if (parts.size() < 2 || !fits(parts[0]) || !fits(parts[1]) ||
      own_axes(parts[0], parts[1], parallel_axes).empty() ||
      std::ranges::any_of(parts.begin() + 2, parts.end(), [&](const Expr& part) {
        return !own_axes(part, parts[0], parallel_axes).empty() ||
               !own_axes(part, parts[1], parallel_axes).empty();
      })) {
    return std::nullopt;
  }
  Matmul matmul = with_roles(parts[0], parts[1], term, parallel_axes, k);
  if (proves_at_most(min(matmul.m_extent(), matmul.n_extent()), shortest_pairwise_side - 1)) {
    return std::nullopt;
  }
  matmul.is_pairwise = true;
  matmul.combine = reduction.combine;
  return matmul;
}

}  // namespace

Matmul as_matmul(const Expr& product, const std::vector<Dim>& parallel_axes, const std::vector<Dim>& k) {
  return with_roles(product->operands[0], product->operands[1], product, parallel_axes, k);
}

std::optional<Matmul> find_matmul(const Group& group) {
  if (group.is_stencil || group.reductions.size() != 1 || group.has_combiner() ||
      !group.inner_writes.empty() || group.outer_writes.empty()) {
    return std::nullopt;
  }
  const Reduction& sum = group.reductions[0];
  const Dim k_extent = count_of(group.reduction_axes);
  if (group.reduction_axes.empty() || k_extent == 0 ||
      (uses_any(k_extent, group.parallel_axes) && group.loaded_indices.empty())) {
    return std::nullopt;
  }
  std::optional<Matmul> matmul = is_contraction(sum.combine, sum.value, group.parallel_axes)
                                     ? as_matmul(sum.value, group.parallel_axes, group.reduction_axes)
                                     : as_pairwise(sum, group.parallel_axes, group.reduction_axes);
  if (!matmul) return std::nullopt;
  // A range of K that is loaded has to be the same for a whole matmul.
  std::vector<Dim> tiled = matmul->m;
  tiled.push_back(matmul->n);
  const auto varies = [&](const CheckedIndex& loaded) { return uses_any(loaded.value, tiled); };
  if (uses_any(k_extent, tiled) || std::ranges::any_of(group.loaded_indices, varies)) return std::nullopt;
  matmul->total = sum.total;
  matmul->epilogue = group.outer_writes;
  matmul->threaded_axis = group.threaded_axis;
  return matmul;
}

Group with_n_axes_joined(const Group& group) {
  const std::optional<Matmul> matmul = find_matmul(group);
  if (!matmul || matmul->is_pairwise || group.threaded_axis) return group;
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

std::optional<Group> pack_b_beforehand(Group& group, const Matmul& matmul) {
  if (matmul.b_is_packed) return std::nullopt;
  const Panels panels = panels_of(matmul.b, used_by(matmul.b, matmul.batch), matmul.n, matmul.k);
  const std::vector<Dim> extents = extents_of(panels.indices);
  if (has_index(product_of(extents))) return std::nullopt;
  const Tensor buffer = new_buffer("panels", panels.value.dtype(), product_of(extents));
  Rewriter rewrite;
  rewrite.replace(matmul.b, load(buffer, flatten(panels.places, extents)));
  group.reductions[0].value = rewrite(matmul.product);
  return Group{.parallel_axes = panels.indices,
               .outer_writes = {{buffer, flatten(panels.indices, extents), panels.value}}};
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
