// Operators that normalise along some axes. 16-bit floats are worked in f32, and rounded once at the end.

#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/dsl/reduce.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/dsl/views.h"

namespace opsmith {
namespace {

Tensor widened(const Tensor& x) {
  para_check::check_dtype(x.dtype(), {f16, bf16, f32, f64}, "x");
  return cast_to(x, x.dtype() == f64 ? f64 : f32);
}

Tensor softmax(const Tensor& x, int axis, ImplMode impl_mode) {
  const Tensor wide = widened(x);
  const Tensor weights = vexp(wide - reduce_max(wide, axis, /*keepdims=*/true));
  const Tensor total = reduce_sum(weights, axis, /*keepdims=*/true);
  const bool is_exact = impl_mode == ImplMode::high_precision || x.dtype() == f64;
  return cast_to(is_exact ? weights / total : weights * vrec(total), x.dtype());
}
const auto softmax_op =
    register_op_compute("Softmax", softmax, {"x", {"axis", -1}},
                        {.doc = "exp(x) / sum(exp(x)) along `axis`", .domain = builtin_domain});

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& gamma, const std::optional<Tensor>& beta,
                  int axis, double epsilon) {
  const Tensor wide = widened(x);
  Axes axes;
  for (int i = shape_util::axis_check(x.rank(), axis); i < x.rank(); ++i) axes.push_back(i);
  const auto like_x = [&](const Tensor& weights, const char* name) {
    if (weights.dtype() != wide.dtype()) para_check::check_dtype(weights.dtype(), {x.dtype()}, name);
    return broadcast(cast_to(weights, wide.dtype()), x.shape());
  };
  // Centring first keeps the variance from cancelling when the mean is large.
  const Tensor centred = wide - reduce_mean(wide, axes, /*keepdims=*/true);
  Tensor result = centred * vrsqrt(reduce_mean(centred * centred, axes, /*keepdims=*/true) + epsilon);
  if (gamma) result = result * like_x(*gamma, "gamma");
  if (beta) result = result + like_x(*beta, "beta");
  return cast_to(result, x.dtype());
}
const auto layer_norm_op = register_op_compute(
    "LayerNorm", layer_norm, {"x", "gamma", "beta", {"axis", -1}, {"epsilon", 1e-5}},
    {.doc = "(x - mean) / sqrt(variance + epsilon) * gamma + beta, over the axes from `axis` on",
     .domain = builtin_domain});

}  // namespace
}  // namespace opsmith
