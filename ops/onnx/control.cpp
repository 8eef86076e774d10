// The steps that the importer needs round a branch or a loop.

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
