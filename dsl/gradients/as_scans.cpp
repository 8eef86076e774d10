#include "opsmith/dsl/gradients/as_scans.h"

#include "opsmith/dsl/gradients/ragged.h"
#include "opsmith/dsl/recurrence.h"

namespace opsmith::detail {

Tensor running_fold_as_a_scan(const StageWriter& writer, const Tensor& stage) {
  const Scan& running = *stage->as<Scan>();
  Shape shape = stage.shape();
  shape.erase(shape.begin() + running.axis);
  const auto step = [&](const Tensor& total, const Tensor& term) {
    const Tensor next = writer.map(
        shape, [&](const auto& i) { return make(running.combine, {element(total, i), element(term, i)}); });
    return std::pair(next, next);
  };
  const Tensor identity =
      writer.map(new_indices(shape), constant(identity_of(running.combine, stage.dtype()), stage.dtype()));
  return scan(step, identity, writer.map(stage->indices, running.value), running.axis, false,
              writer.location())
      .second;
}

std::vector<Tensor> reducer_as_a_scan(const StageWriter& writer, const Tensor& stage) {
  const GeneralReduce& reduce = *stage->as<GeneralReduce>();
  const std::vector<Dim>& indices = stage->indices;
  Enclosure box = enclosed(writer, {reduce.axes, reduce.loaded}, reduce.terms);
  box.formulas.push_back(box.is_inside);
  const std::vector<Dim> extents = extents_of(box.indices);
  std::vector<Dim> with_time = indices;
  with_time.insert(with_time.begin(), new_index("i", product_of(extents)));
  Rewriter in_order({box.indices, unflatten(with_time[0], extents)});
  std::vector<Tensor> sequences;
  sequences.reserve(box.formulas.size());
  for (const Expr& formula : box.formulas) sequences.push_back(writer.map(with_time, in_order(formula)));
  std::vector<Tensor> identity;
  for (const Expr& value : reduce.combiner->identity) identity.push_back(writer.map(indices, value));

  const auto step = [&](const std::vector<Tensor>& totals, const std::vector<Tensor>& terms) {
    std::vector<Expr> earlier;
    std::vector<Expr> later;
    for (size_t i = 0; i < totals.size(); ++i) {
      earlier.push_back(element(totals[i], indices));
      later.push_back(element(terms[i], indices));
    }
    const Expr counts = box.is_inside->op == Op::constant ? box.is_inside : element(terms.back(), indices);
    Scanned made;
    for (const Expr& next : (*reduce.combiner)(earlier, later)) {
      made.state.push_back(writer.map(indices, select(counts, next, earlier[made.state.size()])));
    }
    return made;
  };
  return scan(step, identity, sequences, 0, false, writer.location()).state;
}

}  // namespace opsmith::detail
