// A reduction and a scatter both fold many terms into each element, so they share their rules:
//
//   the fold    a term gets
//   +           the element's cotangent
//   min, max    an equal share of it, if it is the extreme
//   *           it times the product of the other terms, which is right even where some of those are 0

#include "opsmith/dsl/gradients/stage_rules.h"

namespace opsmith::detail {
namespace {

struct FoldedTerms {
  struct Part {
    Domain domain;
    Expr value;
    std::function<Expr(const Tensor&)> at;  // The element that the term goes to, or 0 if there is none.
  };

  std::vector<Part> parts;
  /// The same fold by another operation, of `formula` of each term.
  std::function<Tensor(Op, const std::function<Expr(const Part&)>& formula)> again;
};
using Part = FoldedTerms::Part;
using Share = std::function<Expr(const Part&, const Expr& cotangent)>;

Share share_of_extreme(const FoldedTerms& terms, const Tensor& result, DType dtype) {
  const auto is_extreme = [result](const Part& part) { return part.value == part.at(result); };
  const Tensor ties = terms.again(Op::add, [&](const Part& part) { return cast(is_extreme(part), dtype); });
  return
      [=](const Part& part, const Expr& g) { return select(is_extreme(part), g / max(part.at(ties), 1), 0); };
}

/// The zeros are kept as a sum, though that is 0, so that second derivatives are right too.
Share share_of_product(const FoldedTerms& terms, DType dtype) {
  const auto count = [=](const Part& part) { return cast(part.value == 0, dtype); };
  const auto zero = [](const Part& part) { return select(part.value == 0, widened(part.value), 0); };
  const auto other = [](const Part& part) { return select(part.value == 0, 1, widened(part.value)); };
  const Tensor counts = terms.again(Op::add, count);
  const Tensor zeros = terms.again(Op::add, zero);
  const Tensor others = terms.again(Op::multiply, other);
  return [=](const Part& part, const Expr& g) {
    const Expr rest = part.at(counts) - count(part);
    return g * (part.at(others) / other(part)) *
           select(rest == 0, 1, select(rest == 1, part.at(zeros) - zero(part), 0));
  };
}

std::vector<Differentiand> shared_out(Op combine, const FoldedTerms& terms, const Tensor& result,
                                      const Cotangent& cotangent) {
  const DType dtype = cotangent.tensor.dtype();
  const Share share = combine == Op::add        ? [](const Part&, const Expr& g) { return g; }
                      : combine == Op::multiply ? share_of_product(terms, dtype)
                                                : share_of_extreme(terms, result, dtype);
  std::vector<Differentiand> all;
  all.reserve(terms.parts.size());
  for (const Part& part : terms.parts) {
    all.push_back({.domain = part.domain,
                   .formula = part.value,
                   .seed = {share(part, part.at(cotangent.tensor)), cotangent.is_masked},
                   .is_summed = combine == Op::add});
  }
  return all;
}

std::vector<Dim> chained_indices(std::vector<Dim> first, std::span<const Dim> rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// `indices` are those that the terms are written in.
FoldedTerms terms_of_reduction(const StageWriter& writer, const std::vector<Dim>& indices, const Domain& axes,
                               const Expr& value) {
  const Part part{{chained_indices(indices, axes.indices), axes.loaded},
                  value,
                  [indices](const Tensor& tensor) { return element(tensor, indices); }};
  return {{part},
          [=](Op op, const auto& formula) { return writer.fold(op, indices, part.domain, formula(part)); }};
}

Expr read_if_inside(const Tensor& tensor, const std::vector<Expr>& positions, std::span<const Dim> slice,
                    Number otherwise) {
  Expr is_inside = true;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    is_inside = is_inside && positions[axis] >= 0 && positions[axis] < tensor.shape()[axis];
  }
  Indices at = positions;
  at.insert(at.end(), slice.begin(), slice.end());
  return select(is_inside, tensor(at, Location::unknown()), constant(otherwise, tensor.dtype()));
}

std::vector<Differentiand> of_scatter(const StageWriter& writer, const Tensor& stage, const Scatter& scatter,
                                      const Cotangent& cotangent) {
  const std::vector<Dim>& indices = stage->indices;
  const auto first_of_slice = indices.begin() + std::ssize(scatter.positions);
  const std::vector<Dim> slice(first_of_slice, indices.end());
  const Part initial{
      {indices}, scatter.initial, [&](const Tensor& tensor) { return element(tensor, indices); }};
  Part update{{chained_indices(scatter.axes, slice)}, scatter.value, [&](const Tensor& tensor) {
                return read_if_inside(tensor, scatter.positions, slice, 0);
              }};
  if (!scatter.combine) {
    // Only the last writer of a slice counts.
    const std::vector<Dim> leading(indices.begin(), first_of_slice);
    const Expr number = flatten(scatter.axes, extents_of(scatter.axes));
    const Tensor writers =
        writer.stage(i64, leading, Scatter{std::nullopt, Dim(-1), scatter.axes, scatter.positions, number});
    const Expr is_last = read_if_inside(writers, scatter.positions, {}, -1) == number;
    return {{initial.domain,
             initial.value,
             {select(element(writers, leading) < 0, initial.at(cotangent.tensor), 0), true}},
            {update.domain, update.value, {select(is_last, update.at(cotangent.tensor), 0), true}}};
  }
  Op combine = *scatter.combine;
  if (combine == Op::subtract) std::tie(combine, update.value) = std::pair(Op::add, -update.value);
  if (combine == Op::divide) std::tie(combine, update.value) = std::pair(Op::multiply, 1 / update.value);
  const auto again = [&](Op op, const std::function<Expr(const Part&)>& formula) {
    const Expr first = formula(initial);
    return writer.stage(first.dtype(), indices,
                        Scatter{op, first, scatter.axes, scatter.positions, formula(update)});
  };
  return shared_out(combine, {{initial, update}, again}, stage, cotangent);
}

/// A term is in all the sums from its own on, so it gets a running sum from the other end.
Expr summed_from_the_end(const StageWriter& writer, const Tensor& cotangent, int axis,
                         const std::vector<Dim>& indices) {
  const auto reversed = [&](std::vector<Dim> i) {
    i[axis] = extent_of(i[axis]) - 1 - i[axis];
    return i;
  };
  const std::vector<Dim> own = new_indices(cotangent.shape());
  return element(writer.stage(cotangent.dtype(), own, Scan{Op::add, axis, element(cotangent, reversed(own))}),
                 reversed(indices));
}

}  // namespace

std::vector<Differentiand> differentiands_of(const StageWriter& writer, const Tensor& stage,
                                             const Cotangent& cotangent) {
  const std::vector<Dim>& indices = stage->indices;
  const auto& [g, is_masked] = cotangent;
  if (const Reduce* reduce = stage->reduction()) {
    return shared_out(reduce->combine, terms_of_reduction(writer, indices, {reduce->axes}, reduce->value),
                      stage, cotangent);
  }
  if (stage->as<Component>() != nullptr) {
    const Tensor& source = tensor_of(stage->value());
    const GeneralReduce& reduce = *source->as<GeneralReduce>();
    return shared_out(
        reduce.combine,
        terms_of_reduction(writer, source->indices, {reduce.axes, reduce.loaded}, reduce.terms[0]), stage,
        cotangent);
  }
  if (const auto* scatter = stage->as<Scatter>()) return of_scatter(writer, stage, *scatter, cotangent);
  if (const auto* scan = stage->as<Scan>()) {
    return {{{indices}, scan->value, {summed_from_the_end(writer, g, scan->axis, indices), is_masked}}};
  }
  const auto* join = stage->as<Join>();
  if (join == nullptr) {
    return {{{indices}, stage->value(), {element(g, indices), is_masked}, element(stage, indices)}};
  }
  std::vector<Differentiand> pieces;
  Dim start;
  for (size_t i = 0; i < join->pieces.size(); ++i) {
    std::vector<Dim> own = indices;
    std::vector<Dim> at = indices;
    own[join->axis] = join->axes[i];
    at[join->axis] = start + join->axes[i];
    pieces.push_back({{own}, join->pieces[i], {element(g, at), is_masked}});
    start = start + extent_of(join->axes[i]);
  }
  return pieces;
}

}  // namespace opsmith::detail
