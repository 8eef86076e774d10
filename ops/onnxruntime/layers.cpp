// Activations, norms and products.

#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor biased_gelu(const Tensor& x, const Optional& bias, const std::string& approximate) {
  return cast_to(library("Gelu", {plus_any(widened(x), bias)}, {{"approximate", approximate}}), x.dtype());
}

Tensor gelu(const Tensor& x) { return library("Gelu", {x}); }
const auto gelu_op = define_extension("Gelu", gelu, {"X"});

Tensor bias_gelu(const Tensor& x, const Tensor& bias) { return biased_gelu(x, bias, "none"); }
const auto bias_gelu_op = define_extension("BiasGelu", bias_gelu, {"A", "B"});

Tensor fast_gelu(const Tensor& x, const Optional& bias) { return biased_gelu(x, bias, "tanh"); }
const auto fast_gelu_op = define_extension("FastGelu", fast_gelu, {"X", "bias"});

Tensor quick_gelu(const Tensor& x, float alpha) { return standard("Swish", {x}, {{"alpha", alpha}}); }
const auto quick_gelu_op = define_extension("QuickGelu", quick_gelu, {"X", {"alpha", 1.702f}});

Tensors simplified_norm(const Tensor& x, const Tensor& scale, int axis, float epsilon, int /*stash_type*/) {
  const Tensor wide = widened(x);
  return {standard("RMSNormalization", {x, scale}, {{"axis", axis}, {"epsilon", epsilon}}),
          vrsqrt(reduce_mean(wide * wide, axes_from(axis_in(x, axis), x), /*keepdims=*/true) + epsilon)};
}
const auto simplified_norm_op =
    define_extension("SimplifiedLayerNormalization", simplified_norm,
                     {"X", "scale", {"axis", -1}, {"epsilon", 1e-5f}, {"stash_type", 1}});

Tensors skip_norm(const Tensor& x, const Tensor& skip, const Tensor& gamma, const Optional& beta,
                  const Optional& bias, float epsilon) {
  const Tensor sum = plus_any(plus_any(widened(x), skip), bias);
  const Tensors normed = call_op("ai.onnx::LayerNormalization", {sum, gamma, beta}, {{"epsilon", epsilon}});
  return {cast_to(normed[0], x.dtype()), normed[1], normed[2], cast_to(sum, x.dtype())};
}
const auto skip_norm_op = define_extension("SkipLayerNormalization", skip_norm,
                                           {"input", "skip", "gamma", "beta", "bias", {"epsilon", 1e-12f}});

Tensors skip_simplified_norm(const Tensor& x, const Tensor& skip, const Tensor& gamma, const Optional& bias,
                             float epsilon) {
  const Tensor sum = plus_any(plus_any(widened(x), skip), bias);
  const Tensors normed = simplified_norm(sum, widened(gamma, "gamma"), -1, epsilon, 1);
  return {cast_to(normed[0], x.dtype()), broadcast(0, normed[1].shape(), f32), normed[1],
          cast_to(sum, x.dtype())};
}
const auto skip_simplified_norm_op =
    define_extension("SkipSimplifiedLayerNormalization", skip_simplified_norm,
                     {"input", "skip", "gamma", "bias", {"epsilon", 1e-12f}});

/// A matrix, which may have been stored flat or with its rows cut up.
Tensor in_rows(const Tensor& x, const std::string& name, int64_t rows, const Dim& length) {
  if (count_of(x.shape()).is_constant() && count_of(x.shape()) != rows * length) {
    refuse(name, to_string(x), "the elements of " + to_string(Shape{rows, length}));
  }
  return reshape(x, {rows, length});
}

/// A row of bytes holds fields of `bits`, from the low bits of each up.
Expr field_of(const Tensor& bytes, const Index& row, const Index& position, int bits) {
  const Expr byte = cast(bytes(row, position / (8 / bits)), i32);
  return (byte >> cast(position % (8 / bits) * bits, i32)) & ((1 << bits) - 1);
}

/// Each block of a row, as bytes times a scale that takes the largest to 127. Zeros fill the last block.
Tensor rounded_to_bytes(const Tensor& x, int64_t block) {
  const Dim count = ceil_div(x.shape()[-1], block);
  const std::vector<Dim> none(x.rank());
  const Shape rows = part(x.shape(), 0, x.rank() - 1);
  const Tensor blocks = reshape(pad(x, none, replaced(none, x.rank() - 1, (count * block) - x.shape()[-1])),
                                chain(rows, {count, block}));
  const Tensor scales = reduce_max(vabs(blocks), -1, /*keepdims=*/true) * (1.0 / 127);
  return reshape(cast_to(round(blocks / scales, i8), f32) * scales, chain(rows, {count * block}));
}

Tensor product_of_fields(const Tensor& a, const Tensor& b, const Tensor& scales, const Optional& zero_points,
                         const Optional& groups, const Optional& bias, int64_t depth, int64_t columns,
                         int bits, int64_t block, int accuracy_level, ImplMode impl_mode) {
  if (bits != 2 && bits != 4 && bits != 8) refuse("bits", std::to_string(bits), "2, 4 or 8");
  if (block < 16 || (block & (block - 1)) != 0) {
    refuse("block_size", std::to_string(block), "a power of two from 16 up");
  }
  if (groups) refuse("g_idx", to_string(*groups), "none");
  para_check::check_dtype(b.dtype(), {u8}, "B");
  const Dim blocks = ceil_div(depth, block);
  const Tensor bytes = in_rows(b, "B", columns, blocks * (block / 8) * bits);
  const Tensor factors = widened(in_rows(scales, "scales", columns, blocks), "scales");
  const bool are_fields = zero_points && zero_points->dtype() == u8;
  const Optional zeros = zero_points ? Optional(in_rows(*zero_points, "zero_points", columns,
                                                        are_fields ? ceil_div(blocks * bits, 8) : blocks))
                                     : std::nullopt;

  const DType wide = factors.dtype();
  Tensor left = widened(a, "A");
  expect_rank(a, "A", 1, INT32_MAX);
  if (accuracy_level == 4 && impl_mode == ImplMode::high_performance && bits < 8 && left.dtype() == f32) {
    left = rounded_to_bytes(reshape(left, replaced(a.shape(), a.rank() - 1, depth)), block);
    depth = (blocks * block).evaluate();
  }
  const Tensor weights = compute({depth, columns}, [&](const Index& k, const Index& n) {
    const Expr code = field_of(bytes, n, k, bits);
    const Expr centred = !zeros       ? cast(code - (1 << (bits - 1)), wide)
                         : are_fields ? cast(code - field_of(*zeros, n, k / block, bits), wide)
                                      : cast(code, wide) - cast((*zeros)(n, k / block), wide);
    return centred * factors(n, k / block);
  });
  return cast_to(plus_any(standard("MatMul", {left, weights}), bias), a.dtype());
}
const auto product_of_fields_op = define_extension("MatMulNBits", product_of_fields,
                                                   {"A",
                                                    "B",
                                                    "scales",
                                                    "zero_points",
                                                    "g_idx",
                                                    "bias",
                                                    "K",
                                                    "N",
                                                    {"bits", 4},
                                                    "block_size",
                                                    {"accuracy_level", 0}});

}  // namespace
}  // namespace opsmith::ops::onnx
