// What onnxruntime's quantisers write. Most are a standard operator between `DequantizeLinear` and
// `QuantizeLinear`.

#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor quantise_linearly(const Tensor& x, const Tensor& scale, const Optional& zero, int axis) {
  return standard("QuantizeLinear", {x, scale, zero}, {{"axis", axis}});
}
const auto own_quantise_op =
    define_extension("QuantizeLinear", quantise_linearly, {"x", "y_scale", "y_zero_point", {"axis", 1}});
const auto own_dequantise_op =
    define_extension("DequantizeLinear", dequantised, {"x", "x_scale", "x_zero_point", {"axis", 1}});

Tensor requantised(const Tensor& x, const Tensor& scale, const Optional& zero, DType dtype) {
  return standard("QuantizeLinear", {x, scale, zero}, {{"output_dtype", element_type_of(dtype)}});
}

/// Runs a standard operator on the values that bytes stand for. With `is_channels_last`, it gets those first.
Tensor on_values(const std::string& op, const Attributes& attributes, const Tensor& x, const Tensor& x_scale,
                 const Optional& x_zero, const Tensor& scale, const Optional& zero,
                 bool is_channels_last = false) {
  const Tensor values = dequantised(x, x_scale, x_zero);
  const Tensor result = standard(op, {is_channels_last ? move_axis(values, -1, 1) : values}, attributes);
  return requantised(is_channels_last ? move_axis(result, 1, -1) : result, scale, zero, x.dtype());
}

Registration define_on_two(const std::string& op, Location caller = {}) {
  const auto formula = [op](const Tensor& a, const Tensor& a_scale, const Optional& a_zero, const Tensor& b,
                            const Tensor& b_scale, const Optional& b_zero, const Tensor& scale,
                            const Optional& zero) {
    return requantised(standard(op, {dequantised(a, a_scale, a_zero), dequantised(b, b_scale, b_zero)}),
                       scale, zero, a.dtype());
  };
  return define_extension(
      "QLinear" + op, formula,
      {"A", "A_scale", "A_zero_point", "B", "B_scale", "B_zero_point", "C_scale", "C_zero_point"}, {},
      caller);
}
const auto quantised_sum_op = define_on_two("Add");
const auto quantised_multiple_op = define_on_two("Mul");

Tensor quantised_sigmoid(const Tensor& x, const Tensor& x_scale, const Optional& x_zero, const Tensor& scale,
                         const Optional& zero) {
  return on_values("Sigmoid", {}, x, x_scale, x_zero, scale, zero);
}
const auto quantised_sigmoid_op = define_extension(
    "QLinearSigmoid", quantised_sigmoid, {"X", "X_scale", "X_zero_point", "Y_scale", "Y_zero_point"});

Tensor quantised_leaky_relu(const Tensor& x, const Tensor& x_scale, const Optional& x_zero,
                            const Tensor& scale, const Optional& zero, float alpha) {
  return on_values("LeakyRelu", {{"alpha", alpha}}, x, x_scale, x_zero, scale, zero);
}
const auto quantised_leaky_relu_op =
    define_extension("QLinearLeakyRelu", quantised_leaky_relu,
                     {"X", "X_scale", "X_zero_point", "Y_scale", "Y_zero_point", {"alpha", 0.01f}});

/// Before opset 13, a softmax took all of the axes from its own on.
Tensor quantised_softmax(const Tensor& x, const Tensor& x_scale, const Optional& x_zero, const Tensor& scale,
                         const Tensor& zero, int axis, int opset) {
  const int along = axis_in(x, axis);
  const Tensor rows =
      opset < 13 ? reshape(x, chain(part(x.shape(), 0, along), {count_of(part(x.shape(), along))})) : x;
  return reshape(on_values("Softmax", {{"axis", along}}, rows, x_scale, x_zero, scale, zero), x.shape());
}
const auto quantised_softmax_op =
    define_extension("QLinearSoftmax", quantised_softmax,
                     {"X", "X_scale", "x_zero_point", "y_scale", "y_zero_point", {"axis", -1}, "opset"});

Tensor quantised_mean(const Tensor& x, const Tensor& x_scale, const Tensor& x_zero, const Tensor& scale,
                      const Tensor& zero, bool is_channels_last) {
  return on_values("GlobalAveragePool", {}, x, x_scale, x_zero, scale, zero, is_channels_last);
}
const auto quantised_mean_op =
    define_extension("QLinearGlobalAveragePool", quantised_mean,
                     {"X", "x_scale", "x_zero_point", "y_scale", "y_zero_point", {"channels_last", false}});

Tensor quantised_pool(const Tensor& x, const Tensor& x_scale, const Optional& x_zero, const Tensor& scale,
                      const Optional& zero, const std::string& auto_pad, bool ceil_mode,
                      bool is_channels_last, bool counts_padding, const List& size, const List& pads,
                      const List& strides) {
  const Attributes window =
      with_lists({{"auto_pad", auto_pad}, {"ceil_mode", ceil_mode}, {"count_include_pad", counts_padding}},
                 {{"kernel_shape", size}, {"pads", pads}, {"strides", strides}});
  return on_values("AveragePool", window, x, x_scale, x_zero, scale, zero, is_channels_last);
}
const auto quantised_pool_op = define_extension("QLinearAveragePool", quantised_pool,
                                                {"X",
                                                 "x_scale",
                                                 "x_zero_point",
                                                 "y_scale",
                                                 "y_zero_point",
                                                 {"auto_pad", "NOTSET"},
                                                 {"ceil_mode", false},
                                                 {"channels_last", false},
                                                 {"count_include_pad", false},
                                                 "kernel_shape",
                                                 "pads",
                                                 "strides"});

/// Each piece comes with its scale and its zero point.
Tensor quantised_concat(const Tensor& scale, const Tensor& zero, const Tensors& triples, int axis) {
  if (triples.empty() || triples.size() % 3 != 0) {
    refuse("inputs", std::to_string(triples.size()), "three for each piece");
  }
  Tensors pieces;
  for (size_t i = 0; i < triples.size(); i += 3) {
    pieces.push_back(
        requantised(dequantised(triples[i], triples[i + 1], triples[i + 2]), scale, zero, zero.dtype()));
  }
  return concat(pieces, axis);
}
const auto quantised_concat_op =
    define_extension("QLinearConcat", quantised_concat, {"Y_scale", "Y_zero_point", "inputs", "axis"});

Tensor quantised_choice(const Tensor& condition, const Tensor& x, const Tensor& x_scale, const Tensor& x_zero,
                        const Tensor& y, const Tensor& y_scale, const Tensor& y_zero, const Tensor& scale,
                        const Tensor& zero) {
  return requantised(where(condition, dequantised(x, x_scale, x_zero), dequantised(y, y_scale, y_zero)),
                     scale, zero, x.dtype());
}
const auto quantised_choice_op = define_extension(
    "QLinearWhere", quantised_choice,
    {"condition", "X", "x_scale", "x_zero_point", "Y", "y_scale", "y_zero_point", "z_scale", "z_zero_point"});

Tensor own_quantised_convolution(const Tensor& x, const Tensor& x_scale, const Tensor& x_zero,
                                 const Tensor& w, const Tensor& w_scale, const Tensor& w_zero,
                                 const Tensor& scale, const Tensor& zero, const Optional& bias,
                                 const std::string& auto_pad, bool is_channels_last, const List& dilations,
                                 int64_t group, const List& /*kernel_shape*/, const List& pads,
                                 const List& strides) {
  const Tensor result = standard(
      "QLinearConv",
      {is_channels_last ? move_axis(x, -1, 1) : x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias},
      with_lists({{"auto_pad", auto_pad}, {"group", group}},
                 {{"dilations", dilations}, {"pads", pads}, {"strides", strides}}));
  return is_channels_last ? move_axis(result, 1, -1) : result;
}
const auto own_quantised_convolution_op = define_extension("QLinearConv", own_quantised_convolution,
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
                                                            {"channels_last", false},
                                                            "dilations",
                                                            {"group", 1},
                                                            "kernel_shape",
                                                            "pads",
                                                            "strides"});

Tensor product_as_floats(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale,
                         const Optional& a_zero, const Optional& b_zero, const Optional& bias) {
  const Tensor total = cast_to(standard("MatMulInteger", {a, b, a_zero, b_zero}), f32);
  return cast_to(plus_any(total * (widened(a_scale) * widened(b_scale)), bias), a_scale.dtype());
}
const auto product_as_floats_op =
    define_extension("MatMulIntegerToFloat", product_as_floats,
                     {"A", "B", "a_scale", "b_scale", "a_zero_point", "b_zero_point", "bias"});

Tensor dynamic_product(const Tensor& a, const Tensor& b, const Tensor& b_scale, const Optional& b_zero,
                       const Optional& bias) {
  const Tensors own = call_op("ai.onnx::DynamicQuantizeLinear", {a});
  return product_as_floats(own[0], b, own[1], b_scale, own[2], b_zero, bias);
}
const auto dynamic_product_op =
    define_extension("DynamicQuantizeMatMul", dynamic_product, {"A", "B", "b_scale", "b_zero_point", "bias"});

/// Without a scale of its own, the result is floats.
Tensor quantised_gemm(const Tensor& a, const Tensor& a_scale, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_scale, const Tensor& b_zero, const Optional& c, const Optional& scale,
                      const Optional& zero, float alpha, bool trans_a, bool trans_b) {
  const auto operand = [](const Tensor& x, bool is_transposed) {
    return is_transposed ? transpose(x, {1, 0}) : x;
  };
  const Tensor total =
      plus_any(standard("MatMulInteger", {operand(a, trans_a), operand(b, trans_b), a_zero, b_zero}), c);
  const Tensor values = cast_to(total, f32) * (alpha * a_scale * b_scale);
  return scale ? requantised(values, *scale, zero, a.dtype()) : values;
}
const auto quantised_gemm_op = define_extension("QGemm", quantised_gemm,
                                                {"A",
                                                 "a_scale",
                                                 "a_zero_point",
                                                 "B",
                                                 "b_scale",
                                                 "b_zero_point",
                                                 "C",
                                                 "y_scale",
                                                 "y_zero_point",
                                                 {"alpha", 1},
                                                 {"transA", false},
                                                 {"transB", false}});

/// The weights are [directions, inputs, gates], with a scale for each direction or for each of its gates.
/// They stay narrow, and the activations are not rounded.
Tensors quantised_lstm(const Tensor& x, const Tensor& w, const Tensor& r, const Optional& bias,
                       const Optional& lengths, const Optional& hidden, const Optional& cell,
                       const Optional& peepholes, const Tensor& w_scale, const Tensor& w_zero,
                       const Tensor& r_scale, const Tensor& r_zero,
                       const std::optional<std::vector<std::string>>& activations,
                       const std::optional<std::vector<float>>& alphas,
                       const std::optional<std::vector<float>>& betas, std::optional<float> limit,
                       const std::string& direction, std::optional<int64_t> /*hidden_size*/,
                       bool is_coupled) {
  const auto weights = [](const Tensor& bytes, const Tensor& scale, const Tensor& zero) {
    expect_rank(bytes, "W and R", 3, 3);
    const Shape each = {bytes.shape()[0], -1, 1};
    return cast_to(cast_to(transpose(bytes, {0, 2, 1}), i32) - cast_to(reshape(zero, each), i32), f32) *
           reshape(scale, each);
  };
  Attributes attributes = {{"direction", direction}, {"input_forget", is_coupled}};
  if (activations) attributes.emplace("activations", *activations);
  if (alphas) attributes.emplace("activation_alpha", *alphas);
  if (betas) attributes.emplace("activation_beta", *betas);
  if (limit) attributes.emplace("clip", *limit);
  return call_op(
      "ai.onnx::LSTM",
      {x, weights(w, w_scale, w_zero), weights(r, r_scale, r_zero), bias, lengths, hidden, cell, peepholes},
      attributes);
}
const auto quantised_lstm_op = define_extension("DynamicQuantizeLSTM", quantised_lstm,
                                                {"X",
                                                 "W",
                                                 "R",
                                                 "B",
                                                 "sequence_lens",
                                                 "initial_h",
                                                 "initial_c",
                                                 "P",
                                                 "W_scale",
                                                 "W_zero_point",
                                                 "R_scale",
                                                 "R_zero_point",
                                                 "activations",
                                                 "activation_alpha",
                                                 "activation_beta",
                                                 "clip",
                                                 {"direction", "forward"},
                                                 "hidden_size",
                                                 {"input_forget", false}});

}  // namespace
}  // namespace opsmith::ops::onnx
