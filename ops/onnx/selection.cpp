// Operators whose number of results depends on data.

#include <cmath>

#include "opsmith/dsl/order.h"
#include "opsmith/dsl/scatter.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor positions_up_to(const Dim& count) {
  return compute({count}, [](const Index& i) { return i; });
}

/// `count` elements, with each of `values` at its place. A negative place drops it.
Tensor sent_to(const Tensor& places, const Tensor& values, const Dim& count) {
  return scatter(broadcast(0, {count}, values.dtype()), reshape(places, {count_of(places.shape()), 1}),
                 values, ScatterOp::update, 0, /*is_ref=*/false);
}

/// The positions at which a vector of bools is true.
Tensor true_positions(const Tensor& mask) {
  const Tensor ones = cast_to(mask, i64);
  return sent_to(vsel(mask, cumsum(ones, 0) - 1, -1), positions_up_to(mask.shape()[0]),
                 size_from(reduce_sum(ones, 0)()));
}

/// A row for each axis of `shape`, with the coordinates of the row-major `positions`.
Tensor coordinates_of(const Tensor& positions, const Shape& shape) {
  return compute({shape.rank(), positions.shape()[0]}, [&](const Index& axis, const Index& i) {
    Exprs each;
    for (int a = 0; a < shape.rank(); ++a) {
      each.push_back(positions(i) / count_of(part(shape, a + 1)) % shape[a]);
    }
    return pick(each, axis);
  });
}

Tensor non_zero(const Tensor& x) {
  return coordinates_of(true_positions(flat(cast_to(x, boolean))), x.shape());
}
const auto non_zero_op = define("NonZero", non_zero, {"X"});

Tensor compress(const Tensor& x, const Tensor& condition, std::optional<int> axis) {
  expect_rank(condition, "condition", 1, 1);
  return standard("Gather", {axis ? x : flat(x), true_positions(condition)}, {{"axis", axis.value_or(0)}});
}
const auto compress_op = define("Compress", compress, {"input", "condition", "axis"});

Tensor ascending_order(const Tensor& x) {
  return sort(x, 0, SortDirection::ascend, SortReturn::indices, i64)[0];
}

Tensors unique(const Tensor& x, std::optional<int> axis, bool sorted) {
  const Tensor source = axis ? x : flat(x);
  const Tensor items = move_axis(source, axis.value_or(0), 0);
  const Dim total = items.shape()[0];
  const Tensor rows = reshape(items, {total, count_of(part(items.shape(), 1))});
  const Tensor order = rows.shape()[1] == 1 ? ascending_order(flat(rows)) : argsort_rows(rows);
  const Tensor is_new = compute({total}, [&](const Index& i) {
    const Axis column = reduce_axis(rows.shape()[1]);
    return i == 0 || maximum(rows(order(i), column) != rows(order(i - 1), column), column);
  });
  const Tensor starts = true_positions(is_new);
  const Dim count = starts.shape()[0];
  Tensor firsts = gather(order, starts);
  Tensor inverse = sent_to(order, cumsum(cast_to(is_new, i64), 0) - 1, total);
  Tensor counts = compute(
      {count}, [&](const Index& i) { return select(i + 1 < count, starts(i + 1), total) - starts(i); });
  if (!sorted) {
    const Tensor by_appearance = ascending_order(firsts);
    firsts = gather(firsts, by_appearance);
    inverse = gather(sent_to(by_appearance, positions_up_to(count), count), inverse);
    counts = gather(counts, by_appearance);
  }
  return {gather(source, firsts, axis.value_or(0)), firsts, inverse, counts};
}
const auto unique_op = define("Unique", unique, {"X", "axis", {"sorted", true}});

Tensor suppress(const Tensor& boxes, const Tensor& scores, const Optional& most, const Optional& overlap,
                const Optional& least, bool is_centred) {
  expect_rank(scores, "scores", 3, 3);
  expect_shape(boxes, "boxes", {scores.shape()[0], scores.shape()[2], 4});
  const Tensor corners = !is_centred ? boxes : compute(boxes.shape(), [&](const Indices& i) {
    const Expr centre = boxes(i[0], i[1], i[2] % 2);
    const Expr half = boxes(i[0], i[1], (i[2] % 2) + 2) / 2;
    return select(i[2] < 2, centre - half, centre + half);
  });
  const Dim count = most ? min(size_from(min(max(scalar(*most), 0), INT32_MAX)), scores.shape()[2]) : 0;
  const Tensor kept = non_max_suppression(corners, scores, count, overlap ? scalar(*overlap) : 0,
                                          least ? std::optional(scalar(*least)) : std::nullopt);
  const Tensor places = true_positions(flat(kept >= 0));
  const Tensor coordinates = coordinates_of(places, kept.shape());
  return compute({places.shape()[0], 3}, [&](const Index& i, const Index& axis) {
    return select(axis < 2, coordinates(axis, i), cast(flat(kept)(places(i)), i64));
  });
}
const auto non_max_suppression_op = define("NonMaxSuppression", suppress,
                                           {"boxes",
                                            "scores",
                                            "max_output_boxes_per_class",
                                            "iou_threshold",
                                            "score_threshold",
                                            {"center_point_box", false}},
                                           10);

}  // namespace
}  // namespace opsmith::ops::onnx
