#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

Tensor floor_div(const Tensor& x, const Tensor& y) {
  return is_float(x.dtype())
             ? cast_to(floor(widened(x) / widened_like(y, "y", x), widened(x).dtype()), x.dtype())
             : vdiv(x, y);
}

Tensor truncating_div(const Tensor& x, const Tensor& y) {
  Tensor quotient = vdiv(x, y);
  if (!is_signed_integer(x.dtype())) return quotient;
  return vsel(vand(quotient < 0, vmod(x, y) != 0), quotient + 1, quotient);
}

Tensor sign(const Tensor& x) {
  return each(vadds(x, 0),
              [](const Expr& v) { return select(v > 0, 1, select(v < 0, -constant(1, v.dtype()), v)); });
}

const auto zeros_like_op = register_op_compute(
    "ZerosLike", [](const Tensor& x) { return broadcast(0, x.shape(), x.dtype()); }, {"x"},
    builtin("0, in the shape and the dtype of x"));

[[maybe_unused]] const Registration binary_ops[] = {
    register_binary(
        "Add", [](const Tensor& x, const Tensor& y) { return vadd(x, y); }, "x + y"),
    register_binary(
        "Sub", [](const Tensor& x, const Tensor& y) { return vsub(x, y); }, "x - y"),
    register_binary(
        "Mul", [](const Tensor& x, const Tensor& y) { return vmul(x, y); }, "x * y"),
    register_binary("Div", truncating_div, "x / y, where integers round toward 0"),
    register_binary("FloorDiv", floor_div, "floor(x / y)"),
    register_binary(
        "FloorMod", [](const Tensor& x, const Tensor& y) { return vmod(x, y); }, "x - floor(x / y) * y"),
    register_binary(
        "Pow", [](const Tensor& x, const Tensor& y) { return vpow(x, y); }, "x to the power y"),
    register_binary(
        "Maximum", [](const Tensor& x, const Tensor& y) { return vmax(x, y); }, "The larger, or NaN"),
    register_binary(
        "Minimum", [](const Tensor& x, const Tensor& y) { return vmin(x, y); }, "The smaller, or NaN"),
    register_binary(
        "SquaredDifference", [](const Tensor& x, const Tensor& y) { return vmul(x - y, x - y); },
        "(x - y) squared"),
    register_binary(
        "Atan2", [](const Tensor& x, const Tensor& y) { return vatan2(x, y); },
        "The angle whose tangent is x / y"),
    register_binary(
        "BitwiseAnd", [](const Tensor& x, const Tensor& y) { return vand(x, y); }, "x & y"),
    register_binary(
        "BitwiseOr", [](const Tensor& x, const Tensor& y) { return vor(x, y); }, "x | y"),
    register_binary(
        "BitwiseXor", [](const Tensor& x, const Tensor& y) { return vxor(x, y); }, "x ^ y"),
    register_binary(
        "LeftShift", [](const Tensor& x, const Tensor& y) { return vshl(x, y); }, "x << y"),
    register_binary(
        "RightShift", [](const Tensor& x, const Tensor& y) { return vshr(x, y); }, "x >> y"),
};

[[maybe_unused]] const Registration unary_ops[] = {
    register_unary(
        "Neg", [](const Tensor& x) { return -x; }, "-x"),
    register_unary(
        "Abs", [](const Tensor& x) { return vabs(x); }, "|x|"),
    register_unary("Sign", sign, "-1, 0 or 1, or NaN"),
    register_unary(
        "Invert", [](const Tensor& x) { return vnot(x); }, "~x"),
    register_unary(
        "Square", [](const Tensor& x) { return vmul(x, x); }, "x * x"),
    register_unary(
        "Reciprocal", [](const Tensor& x) { return vrec(x); }, "1 / x"),
    register_unary(
        "Sqrt", [](const Tensor& x) { return vsqrt(x); }, "The square root, correctly rounded"),
    register_unary(
        "Floor", [](const Tensor& x) { return floor(x, x.dtype()); }, "Rounds down"),
    register_unary(
        "Ceil", [](const Tensor& x) { return ceil(x, x.dtype()); }, "Rounds up"),
    register_unary(
        "Round", [](const Tensor& x) { return round(x, x.dtype()); }, "Rounds to nearest, with ties to even"),
    register_unary(
        "Rsqrt", [](const Tensor& x) { return vrsqrt(x); }, "1 / sqrt(x)"),
    register_unary(
        "Exp", [](const Tensor& x) { return vexp(x); }, "e to the power x"),
    register_unary(
        "Expm1", [](const Tensor& x) { return vexpm1(x); }, "exp(x) - 1, accurate near 0"),
    register_unary(
        "Log", [](const Tensor& x) { return vlog(x); }, "The natural logarithm"),
    register_unary(
        "Log1p", [](const Tensor& x) { return vlog1p(x); }, "log(1 + x), accurate near 0"),
    register_unary(
        "Erf", [](const Tensor& x) { return verf(x); }, "The error function"),
    register_unary(
        "Sin", [](const Tensor& x) { return vsin(x); }, "The sine"),
    register_unary(
        "Cos", [](const Tensor& x) { return vcos(x); }, "The cosine"),
    register_unary(
        "Tan", [](const Tensor& x) { return vtan(x); }, "The tangent"),
    register_unary(
        "Asin", [](const Tensor& x) { return vasin(x); }, "The inverse sine"),
    register_unary(
        "Acos", [](const Tensor& x) { return vacos(x); }, "The inverse cosine"),
    register_unary(
        "Atan", [](const Tensor& x) { return vatan(x); }, "The inverse tangent"),
    register_unary(
        "Sinh", [](const Tensor& x) { return vsinh(x); }, "The hyperbolic sine"),
    register_unary(
        "Cosh", [](const Tensor& x) { return vcosh(x); }, "The hyperbolic cosine"),
    register_unary(
        "Asinh", [](const Tensor& x) { return vasinh(x); }, "The inverse hyperbolic sine"),
    register_unary(
        "Acosh", [](const Tensor& x) { return vacosh(x); }, "The inverse hyperbolic cosine"),
    register_unary(
        "Atanh", [](const Tensor& x) { return vatanh(x); }, "The inverse hyperbolic tangent"),
};

Tensor add_all(const std::vector<Tensor>& x) {
  if (x.empty()) throw Error("got no inputs, expected at least one");
  return std::accumulate(x.begin() + 1, x.end(), x[0],
                         [](const Tensor& total, const Tensor& term) { return total + term; });
}
const auto add_n_op = register_op_compute("AddN", add_all, {"x"}, builtin("The sum of the inputs, in order"));

Tensor clip_by_value(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high) {
  const Tensor raised = low ? vmax(x, broadcast(*low, x.shape())) : x;
  return high ? vmin(raised, broadcast(*high, x.shape())) : raised;
}
const auto clip_op = register_op_compute("Clip", clip_by_value, {"x", "min", "max"},
                                         builtin("x, kept between whichever bounds are given"));

Tensor convert_to(const Tensor& x, DType dtype) { return cast_to(x, dtype); }
const auto cast_op =
    register_op_compute("Cast", convert_to, {"x", "dtype"}, builtin("Converts as cast_to does"));

}  // namespace
}  // namespace opsmith::ops
