// The steps that the importer needs round a branch or a loop, and for the sequences in those.

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor as_sizes(const Tensor& x) {
  const Shape sizes = as_dims(vmaxs(cast_to(x, i64), 0));
  return reshape(vector_of({sizes.begin(), sizes.end()}), x.shape());
}
const auto as_sizes_op =
    define_step("AsSizes", as_sizes, {"x"}, "max(x, 0), as sizes that later shapes can be written in");

Tensor shaped_like(const Tensor& x, const Tensor& model) {
  const Tensor same = reshape(x, model.shape());
  return vsel(broadcast(true, model.shape()), same, x);  // The selection checks each axis.
}
const auto shaped_like_op =
    define_step("ShapedLike", shaped_like, {"x", "model"}, "x, whose sizes a run checks to be the model's");

Tensor with_check(const Tensor& x, const Tensor& condition, const std::string& failure) {
  return require(x, condition, failure);
}
const auto checked_op = define_step("Checked", with_check, {"x", "condition", "failure"},
                                    "x, in a run where the condition holds");

/// While `so_far` is empty, its other sizes mean nothing.
Tensor appendable(const Tensor& so_far, const Tensor& piece, int axis) {
  expect_rank(piece, "a tensor of the sequence", so_far.rank(), so_far.rank());
  if (replaced(so_far.shape(), axis, Dim(0)) == replaced(piece.shape(), axis, Dim(0))) return piece;
  Expr fits = true;
  for (int i = 0; i < piece.rank(); ++i) {
    fits = fits && (i == axis || Expr(so_far.shape()[i]) == piece.shape()[i]);
  }
  return require(
      piece, broadcast(fits || Expr(so_far.shape()[axis]) == 0, {}),
      "got tensors of different sizes in a sequence, expected them to differ along one axis at most");
}
const auto appendable_op = define_step("Appendable", appendable, {"so_far", "piece", "axis"},
                                       "The piece, in a run where it fits a sequence's tensors");

Tensor appended(const Tensor& so_far, const Tensor& piece, int axis) {
  const Dim& length = so_far.shape()[axis];
  if (length == 0) return piece;
  return compute(replaced(piece.shape(), axis, length + piece.shape()[axis]), [&](const Indices& i) {
    return select(i[axis] < length, so_far(i), piece(replaced(i, axis, i[axis] - length)));
  });
}
const auto appended_op =
    define_step("Appended", appended, {"so_far", "piece", "axis"}, "A sequence's tensors, with one more");

Tensor rejoined(const Tensor& elements, const Optional& ends, int axis, bool is_stacked, int to,
                bool is_new_axis) {
  if (!is_stacked && !is_new_axis && axis_in(elements, to) == axis) return elements;
  Tensor stack = elements;
  if (!is_stacked) {
    const Shape& s = elements.shape();
    const Dim count = ends ? ends->shape()[0] : s[axis];
    const Dim each = ends ? s[axis] / count : 1;
    stack = reshape(elements, chain(chain(part(s, 0, axis), {count, each}), part(s, axis + 1)));
    if (ends) {
      stack = require(
          stack, compute({count}, [&](const Index& i) { return (*ends)(i) == (i + 1) * each; }),
          "got tensors of different sizes, expected them to differ only along the axis that joins them");
    }
  }
  if (is_new_axis) return move_axis(stack, axis, to);
  const int along = shape_util::axis_check(stack.rank() - 1, to);
  const Tensor moved = move_axis(stack, axis, along);
  const Shape& s = moved.shape();
  return reshape(moved, chain(chain(part(s, 0, along), {s[along] * s[along + 1]}), part(s, along + 2)));
}
const auto rejoined_op =
    define_step("Rejoined", rejoined, {"elements", "ends", "axis", "is_stacked", "to", "new_axis"},
                "A sequence's tensors, joined along another axis");

Tensor row(const Tensor& x, const Tensor& turn, const Tensor& turns, int axis, bool is_reversed) {
  const int along = axis_in(x, axis);
  const Dim count = size_from(scalar(turns));
  const Tensor checked = reshape(x, replaced(x.shape(), along, count));
  return compute(chain(part(x.shape(), 0, along), part(x.shape(), along + 1)), [&](const Indices& i) {
    return checked(
        chain(chain(part(i, 0, along), {is_reversed ? (count - 1) - turn() : turn()}), part(i, along)));
  });
}
const auto row_op = define_step("ScanRow", row, {"x", "turn", "turns", "axis", "reversed"},
                                "What one turn of a Scan sees of an input");

Tensor result(const Tensor& rows, int axis, bool is_reversed) {
  return move_axis(is_reversed ? library("Reverse", {rows}, {{"axes", 0}}) : rows, 0, axis);
}
const auto result_op = define_step("ScanResult", result, {"rows", "axis", "reversed"},
                                   "An output of a Scan, from the row of each turn");

}  // namespace
}  // namespace opsmith::ops::onnx
