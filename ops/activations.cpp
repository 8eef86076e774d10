#include <numbers>

#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/elementwise.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/dsl/registry.h"

namespace opsmith {
namespace {

Tensor relu(const Tensor& x) { return vrelu(x); }
const auto relu_op = register_op_compute("Relu", relu, {"x"}, {.doc = "max(x, 0)", .domain = builtin_domain});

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
const auto gelu_op = register_op_compute(
    "Gelu", gelu, {"x", {"approximate", "none"}},
    {.doc = "x * (1 + erf(x / sqrt(2))) / 2, or its tanh approximation", .domain = builtin_domain});

}  // namespace
}  // namespace opsmith
