// Operators that early releases of ONNX tried and dropped. Old converters wrote them, and onnxruntime still
// runs them.

#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor affine(const Tensor& x, float alpha, float beta) { return (alpha * x) + beta; }
const auto affine_op = define_extension("Affine", affine, {"X", {"alpha", 1}, {"beta", 0}});

Tensor times_scale(const Tensor& x, float scale) { return scale * x; }
const auto scale_op = define_extension("Scale", times_scale, {"input", {"scale", 1}});

Tensor scaled_tanh(const Tensor& x, float alpha, float beta) { return alpha * vtanh(beta * x); }
const auto scaled_tanh_op = define_extension("ScaledTanh", scaled_tanh, {"input", "alpha", "beta"});

Tensor scaled_softplus(const Tensor& x, float alpha, float beta) {
  return alpha * standard("Softplus", {beta * x});
}
const auto scaled_softplus_op =
    define_extension("ParametricSoftplus", scaled_softplus, {"X", "alpha", "beta"});

Tensor scaled_image(const Tensor& x, const Optional& bias, float scale) {
  expect_rank(x, "input", 4, 4);
  return bias ? (scale * x) + along_axis(cast_to(*bias, x.dtype()), "bias", x, 1) : scale * x;
}
const auto scaled_image_op = define_extension("ImageScaler", scaled_image, {"input", "bias", {"scale", 1}});

/// `border` is left, top, right and bottom. A `size` takes the place of the last two.
Tensor cropped(const Tensor& x, const Integers& border, const List& size) {
  expect_rank(x, "input", 4, 4);
  expect_count(border.size(), "border", 4);
  if (size) expect_count(size->size(), "scale", 2);
  const Shape& s = x.shape();
  return slice(x, {0, 0, border[1], border[0]},
               {s[0], s[1], size ? border[1] + (*size)[0] : s[2] - border[3],
                size ? border[0] + (*size)[1] : s[3] - border[2]});
}
const auto crop_op = define_extension("Crop", cropped, {"input", "border", "scale"});

Tensor dynamic_slice(const Tensor& x, const Tensor& starts, const Tensor& ends, const Optional& axes) {
  return standard("Slice", {x, starts, ends, axes});
}
const auto dynamic_slice_op =
    define_extension("DynamicSlice", dynamic_slice, {"data", "starts", "ends", "axes"});

}  // namespace
}  // namespace opsmith::ops::onnx
