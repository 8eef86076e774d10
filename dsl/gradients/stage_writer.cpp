#include "opsmith/dsl/gradients/stage_writer.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

Tensor StageWriter::map(const std::vector<Dim>& indices, const Expr& value) const {
  if (value->op == Op::read && static_indices(value) == indices &&
      tensor_of(value).shape() == Shape(extents_of(indices))) {
    return tensor_of(value);
  }
  return stage(value.dtype(), indices, Map{typed(value)});
}

Tensor StageWriter::map(const Shape& shape,
                        const std::function<Expr(const std::vector<Dim>&)>& formula) const {
  const std::vector<Dim> indices = new_indices(shape);
  return map(indices, formula(indices));
}

Tensor StageWriter::fold(Op combine, const std::vector<Dim>& kept, const Domain& domain,
                         const Expr& value) const {
  // A stage's own indices are named `i`, and its axes `k`.
  const std::vector<Dim> indices = new_indices(extents_of(kept));
  Substitution renaming(kept, indices);
  std::vector<Dim> axes;
  for (const Dim& index : domain.indices) {
    if (is_among(index, kept)) continue;
    const Dim extent = renaming(extent_of(index));
    renaming.set(index, extent == 1 ? 0 : axes.emplace_back(new_index("k", extent)));
  }
  Rewriter rename(renaming);
  const Expr term = typed(rename(value));
  if (axes.empty()) return map(indices, term);
  if (std::ranges::none_of(extents_of(axes), has_index)) {
    return stage(term.dtype(), indices, Reduce{combine, axes, term});
  }
  GeneralReduce reduce{.combine = combine, .loaded = domain.loaded, .axes = axes, .terms = {term}};
  for (CheckedIndex& loaded : reduce.loaded) loaded.value = rename(loaded.value);
  return stage(term.dtype(), indices, Component{element(stage(term.dtype(), indices, reduce), indices), 0});
}

Tensor StageWriter::zeros(const Shape& shape, DType dtype) const {
  return map(new_indices(shape), constant(0, dtype));
}

void StageWriter::refuse(std::string_view what, std::string_view advice) const {
  fail_at(location(), "{}: got a gradient through {}, which has none; expected {}", forward_.name(), what,
          advice);
}

bool mentions_any(const Expr& value, const std::vector<Dim>& indices) {
  return std::ranges::any_of(indices_in(value), [&](const Dim& index) { return is_among(index, indices); });
}

Expr clamped_again(const Expr& node) {
  return node->op == Op::read ? tensor_of(node)(node->operands, Location::unknown()) : node;
}

Expr masked_by(const Expr& condition, const Expr& value) {
  const std::vector<Dim> needed = indices_in(condition);
  for (size_t side = 0; value->op == Op::multiply && side < 2; ++side) {
    std::vector<Expr> factors = value->operands;
    const std::vector<Dim> own = indices_in(factors[side]);
    if (!std::ranges::all_of(needed, [&](const Dim& index) { return is_among(index, own); })) continue;
    if (own.size() == indices_in(value).size()) break;  // It is no contraction, so no NaN need get through.
    factors[side] = select(condition, factors[side], 0);
    return make(Op::multiply, factors);
  }
  return select(condition, value, 0);
}

}  // namespace opsmith::detail
