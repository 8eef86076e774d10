#include "opsmith/dsl/convolution.h"
#include "opsmith/ops/onnx/windows.h"

namespace opsmith::ops::onnx {
namespace {

/// A scale or a zero point, stretched to `x`: one for all, one for each position along `axis`, or one for
/// each block along it.
Tensor spread_over(const Tensor& parameter, const Tensor& x, int axis, int64_t block = 0) {
  if (count_of(parameter.shape()) == 1) return broadcast(reshape(parameter, {}), x.shape());
  const int along = axis_in(x, axis);
  if (block < 0) refuse("block_size", std::to_string(block), "at least 0");
  if (block == 0) {
    expect_shape(flat(parameter), "a scale or zero point", {x.shape()[along]});
    return broadcast(reshape(parameter, replaced(std::vector<Dim>(x.rank(), 1), along, -1)), x.shape());
  }
  expect_shape(parameter, "a scale or zero point",
               replaced(x.shape(), along, ceil_div(x.shape()[along], block)));
  const Tensor whole = broadcast(parameter, replaced(x.shape(), along, ceil_div(x.shape()[along], block)));
  return compute(x.shape(), [&](const Indices& i) { return whole(replaced(i, along, i[along] / block)); });
}

/// The conversion saturates.
Tensor rounded_to(DType dtype, const Tensor& scaled, const Optional& zero, int axis = 0, int64_t block = 0) {
  const Tensor whole = widened(round(scaled, scaled.dtype()));
  return cast_to(zero ? whole + cast_to(spread_over(*zero, scaled, axis, block), whole.dtype()) : whole,
                 dtype);
}

Tensor centred(const Tensor& x, const Optional& zero, int axis, int64_t block = 0) {
  para_check::check_dtype(x.dtype(), {i2, u2, i4, u4, i8, u8, i16, u16, i32}, "a quantised input");
  return zero ? cast_to(x, i32) - cast_to(spread_over(*zero, x, axis, block), i32) : cast_to(x, i32);
}

Tensor quantise(const Tensor& x, const Tensor& scale, const Optional& zero, int axis, int64_t block,
                int64_t output_dtype, int64_t precision, bool saturate) {
  const DType work = precision != 0 ? dtype_from(precision) : is_float(scale.dtype()) ? scale.dtype() : f32;
  const DType dtype = zero ? zero->dtype() : output_dtype != 0 ? dtype_from(output_dtype) : u8;
  const Tensor scaled = cast_to(x, work) / cast_to(spread_over(scale, x, axis, block), work);
  if (!is_narrow_float(dtype)) return rounded_to(dtype, scaled, zero, axis, block);
  const Tensor moved = zero ? scaled + cast_to(spread_over(*zero, x, axis, block), work) : scaled;
  return saturate ? saturated_to(moved, dtype) : cast_to(moved, dtype);
}
const auto quantise_op = define("QuantizeLinear", quantise,
                                {"x",
                                 "y_scale",
                                 "y_zero_point",
                                 {"axis", 1},
                                 {"block_size", 0},
                                 {"output_dtype", 0},
                                 {"precision", 0},
                                 {"saturate", true}});

Tensor dequantise(const Tensor& x, const Tensor& scale, const Optional& zero, int axis, int64_t block,
                  int64_t output_dtype) {
  const DType dtype = output_dtype != 0         ? dtype_from(output_dtype)
                      : is_float(scale.dtype()) ? scale.dtype()
                                                : f32;
  const DType wide = scale.dtype() == f64 ? f64 : f32;
  const Tensor factors = cast_to(spread_over(scale, x, axis, block), wide);
  if (!is_narrow_float(x.dtype())) {
    return cast_to(cast_to(centred(x, zero, axis, block), wide) * factors, dtype);
  }
  const Tensor values = cast_to(x, wide);
  return cast_to((zero ? values - cast_to(spread_over(*zero, x, axis, block), wide) : values) * factors,
                 dtype);
}
const auto dequantise_op =
    define("DequantizeLinear", dequantise,
           {"x", "x_scale", "x_zero_point", {"axis", 1}, {"block_size", 0}, {"output_dtype", 0}});

Tensors quantise_dynamically(const Tensor& x) {
  const Tensor low = vmins(reduce_min(x, axes_from(0, x)), 0);
  const Tensor high = vmaxs(reduce_max(x, axes_from(0, x)), 0);
  const Tensor scale = vsel(high == low, 1, (high - low) / 255);
  const Tensor zero = round(-low / scale, u8);
  return {rounded_to(u8, x / scale, zero), scale, zero};
}
const auto quantise_dynamically_op = define("DynamicQuantizeLinear", quantise_dynamically, {"x"});

/// A vector is for the rows of the left operand, or the columns of the right. Anything else broadcasts.
Tensor for_product(const Tensor& parameter, bool is_left) {
  if (count_of(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 && is_left ? reshape(parameter, {parameter.shape()[0], 1}) : parameter;
}

Tensor integer_product(const Tensor& a, const Tensor& b, const Optional& a_zero, const Optional& b_zero) {
  const auto operand = [](const Tensor& x, const Optional& zero, bool is_left) {
    const Tensor wide = centred(x, std::nullopt, 0);
    return zero ? wide - cast_to(for_product(*zero, is_left), i32) : wide;
  };
  return standard("MatMul", {operand(a, a_zero, true), operand(b, b_zero, false)});
}
const auto integer_product_op =
    define("MatMulInteger", integer_product, {"A", "B", "a_zero_point", "b_zero_point"});

Tensor quantised_product(const Tensor& a, const Tensor& a_scale, const Tensor& a_zero, const Tensor& b,
                         const Tensor& b_scale, const Tensor& b_zero, const Tensor& scale,
                         const Tensor& zero) {
  const Tensor factor = widened(for_product(a_scale, true)) * widened(for_product(b_scale, false)) /
                        widened(for_product(scale, true));
  return rounded_to(zero.dtype(), cast_to(integer_product(a, b, a_zero, b_zero), factor.dtype()) * factor,
                    zero, -2);
}
const auto quantised_product_op =
    define("QLinearMatMul", quantised_product,
           {"a", "a_scale", "a_zero_point", "b", "b_scale", "b_zero_point", "y_scale", "y_zero_point"});

Tensor integer_convolution(const Tensor& x, const Tensor& w, const Optional& x_zero, const Optional& w_zero,
                           AutoPad auto_pad, const List& dilations, int64_t group,
                           const List& /*kernel_shape*/, const List& pads, const List& strides) {
  expect_rank(w, "w", 3, INT32_MAX);
  return conv(centred(x, x_zero, 1), centred(w, w_zero, 0),
              {window_of(x, part(w.shape(), 2), strides, dilations, pads, auto_pad), group});
}
const auto integer_convolution_op = define("ConvInteger", integer_convolution,
                                           {"x",
                                            "w",
                                            "x_zero_point",
                                            "w_zero_point",
                                            {"auto_pad", "NOTSET"},
                                            "dilations",
                                            {"group", 1},
                                            "kernel_shape",
                                            "pads",
                                            "strides"});

Tensor quantised_convolution(const Tensor& x, const Tensor& x_scale, const Tensor& x_zero, const Tensor& w,
                             const Tensor& w_scale, const Tensor& w_zero, const Tensor& scale,
                             const Tensor& zero, const Optional& bias, AutoPad auto_pad,
                             const List& dilations, int64_t group, const List& kernel_shape, const List& pads,
                             const List& strides) {
  Tensor total =
      integer_convolution(x, w, x_zero, w_zero, auto_pad, dilations, group, kernel_shape, pads, strides);
  if (bias) total = total + along_axis(*bias, "B", total, 1);
  const Tensor factor = scalar(x_scale) * w_scale / scalar(scale);
  return rounded_to(zero.dtype(), cast_to(total, f32) * spread_over(factor, total, 1), zero);
}
const auto quantised_convolution_op = define("QLinearConv", quantised_convolution,
                                             {"x",
                                              "x_scale",
                                              "x_zero_point",
                                              "w",
                                              "w_scale",
                                              "w_zero_point",
                                              "y_scale",
                                              "y_zero_point",
                                              "B",
                                              {"auto_pad", "NOTSET"},
                                              "dilations",
                                              {"group", 1},
                                              "kernel_shape",
                                              "pads",
                                              "strides"});

}  // namespace
}  // namespace opsmith::ops::onnx
