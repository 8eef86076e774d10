#include <numbers>

#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

/// Applies a formula to each element of a float tensor, in the wide dtype.
template <class Formula>
Tensor activation(const Tensor& x, const Formula& formula) {
  return cast_to(each(widened(x), formula), x.dtype());
}

Expr hard_step(const Expr& x, double slope, double offset) { return min(max((x * slope) + offset, 0), 1); }

Expr softplus(const Expr& x) { return max(x, 0) + log1p(exp(-abs(x))); }

/// `x` times a gate that is 0 long before the bound, which keeps -inf from meeting that 0.
Expr gated(const Expr& x, const Expr& gate) { return max(x, -1e30) * gate; }

[[maybe_unused]] const Registration plain_ops[] = {
    register_unary(
        "Relu", [](const Tensor& x) { return vrelu(x); }, "max(x, 0)"),
    register_unary(
        "Relu6", [](const Tensor& x) { return clip(x, 6, 0); }, "min(max(x, 0), 6)"),
    register_unary(
        "Sigmoid", [](const Tensor& x) { return vsigmoid(x); }, "1 / (1 + exp(-x))"),
    register_unary(
        "Tanh", [](const Tensor& x) { return vtanh(x); }, "The hyperbolic tangent"),
    register_unary(
        "Softplus", [](const Tensor& x) { return activation(x, softplus); }, "log(1 + exp(x))"),
    register_binary(
        "PRelu", [](const Tensor& x, const Tensor& y) { return vsel(x < 0, x * y, x); },
        "y * x where x is negative, else x"),
};

Tensor leaky_relu(const Tensor& x, double alpha) { return cast_to(vlrelu(widened(x), alpha), x.dtype()); }
const auto leaky_relu_op = register_op_compute("LeakyRelu", leaky_relu, {"x", {"alpha", 0.01}},
                                               builtin("alpha * x where x is negative, else x"));

Tensor elu(const Tensor& x, double alpha, double scale) {
  return activation(x, [&](const Expr& v) { return scale * select(v < 0, alpha * expm1(v), v); });
}
const auto elu_op =
    register_op_compute("Elu", elu, {"x", {"alpha", 1}, {"scale", 1}},
                        builtin("scale times: alpha * (exp(x) - 1) where x is negative, else x"));

Tensor selu(const Tensor& x) { return elu(x, 1.6732632423543772, 1.0507009873554805); }
const auto selu_op =
    register_unary("Selu", selu, "Elu with the constants that keep the mean 0 and the variance 1");

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) {
  return activation(x, [&](const Expr& v) { return hard_step(v, alpha, beta); });
}
const auto hard_sigmoid_op =
    register_op_compute("HardSigmoid", hard_sigmoid, {"x", {"alpha", 0.2}, {"beta", 0.5}},
                        builtin("alpha * x + beta, clipped to [0, 1]"));

Tensor hard_swish(const Tensor& x) {
  return activation(x, [](const Expr& v) { return gated(v, hard_step(v, 1.0 / 6, 0.5)); });
}
const auto hard_swish_op = register_unary("HardSwish", hard_swish, "x * (x / 6 + 1 / 2, clipped to [0, 1])");

Tensor swish(const Tensor& x) {
  return activation(x, [](const Expr& v) { return gated(v, sigmoid(v)); });
}
const auto swish_op = register_unary("Swish", swish, "x * sigmoid(x), also known as SiLU");

Tensor mish(const Tensor& x) {
  return activation(x, [](const Expr& v) {
    // With e = exp(x), the gate is n / (n + 2) for n = e * (e + 2). It is 1 long before the bound.
    const Expr e = exp(min(v, 30));
    const Expr n = e * (e + 2);
    return gated(v, n / (n + 2));
  });
}
const auto mish_op = register_unary("Mish", mish, "x * tanh(log(1 + exp(x)))");

Tensor softsign(const Tensor& x) {
  return activation(x, [](const Expr& v) {
    const Expr bounded = min(max(v, -1e30), 1e30);
    return bounded / (1 + abs(bounded));
  });
}
const auto softsign_op = register_unary("Softsign", softsign, "x / (1 + |x|)");

enum class Approximate : uint8_t { none, tanh };

Tensor gelu(const Tensor& x, Approximate approximate, ImplMode impl_mode) {
  para_check::check_dtype(x.dtype(), {f16, bf16, f32, f64}, "x");
  // For negative x, 1 + erf(…) cancels, and f64 keeps the digits that f32 would lose.
  const bool is_precise = x.dtype() == f64 || (x.dtype() == f32 && impl_mode == ImplMode::high_precision);
  // The result is 0 long before -40. The bound keeps -inf from meeting that 0.
  const Tensor v = vmaxs(cast_to(x, is_precise ? f64 : f32), -40);
  if (approximate == Approximate::none) {
    return cast_to((0.5 * v) * (1 + verf(v * (1 / std::numbers::sqrt2))), x.dtype());
  }
  const double scale =
      2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;  // (1 + tanh(u)) / 2 is sigmoid(2u).
  return cast_to(v * vsigmoid(v * (scale + ((scale * 0.044715) * (v * v)))), x.dtype());
}
const auto gelu_op =
    register_op_compute("Gelu", gelu, {"x", {"approximate", "none"}},
                        builtin("x * (1 + erf(x / sqrt(2))) / 2, or its tanh approximation"));

}  // namespace
}  // namespace opsmith::ops
