// Matrix products.

#include "opsmith/dsl/matmul.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

Tensor product(const Tensor& a, const Tensor& b, const std::optional<Tensor>& bias, bool transpose_a,
               bool transpose_b) {
  return matmul(a, b, {transpose_a, transpose_b, bias});
}
const auto mat_mul_op =
    register_op_compute("MatMul", product, {"a", "b", "bias", {"transpose_a", false}, {"transpose_b", false}},
                        builtin("The product of the last two axes, plus the bias; batch axes broadcast"));

Tensor scaled_product(const Tensor& a, const Tensor& b, const std::optional<Tensor>& c, double alpha,
                      double beta, bool transpose_a, bool transpose_b) {
  para_check::check_dtype(a.dtype(), {f16, bf16, f32, f64}, "a");
  return gemm(a, b, {alpha, beta, c, transpose_a, transpose_b});
}
const auto gemm_op = register_op_compute(
    "Gemm", scaled_product,
    {"a", "b", "c", {"alpha", 1}, {"beta", 1}, {"transpose_a", false}, {"transpose_b", false}},
    builtin("alpha * a b + beta * c"));

Tensor bias_add(const Tensor& x, const Tensor& bias, std::optional<int> axis) {
  return vadd(x, along_axis(bias, "bias", x, axis.value_or(x.ori_format() == Format::NCHW ? 1 : -1)));
}
const auto bias_add_op = register_op_compute(
    "BiasAdd", bias_add, {"x", "bias", "axis"},
    builtin("Adds a vector along `axis`: by default the channels of NCHW, or else the last"));

}  // namespace
}  // namespace opsmith::ops
