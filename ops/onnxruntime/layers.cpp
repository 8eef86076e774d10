// Activations and norms.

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

}  // namespace
}  // namespace opsmith::ops::onnx
