#include <cmath>

#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

Tensor logical(const Tensor& x) {
  para_check::check_dtype(x.dtype(), {boolean}, "x");
  return x;
}

[[maybe_unused]] const Registration comparison_ops[] = {
    register_binary(
        "Equal", [](const Tensor& x, const Tensor& y) { return x == y; }, "x == y"),
    register_binary(
        "NotEqual", [](const Tensor& x, const Tensor& y) { return x != y; }, "x != y"),
    register_binary(
        "Less", [](const Tensor& x, const Tensor& y) { return x < y; }, "x < y"),
    register_binary(
        "LessEqual", [](const Tensor& x, const Tensor& y) { return x <= y; }, "x <= y"),
    register_binary(
        "Greater", [](const Tensor& x, const Tensor& y) { return x > y; }, "x > y"),
    register_binary(
        "GreaterEqual", [](const Tensor& x, const Tensor& y) { return x >= y; }, "x >= y"),
    register_binary(
        "LogicalAnd", [](const Tensor& x, const Tensor& y) { return vand(logical(x), y); }, "Both"),
    register_binary(
        "LogicalOr", [](const Tensor& x, const Tensor& y) { return vor(logical(x), y); }, "Either"),
    register_binary(
        "LogicalXor", [](const Tensor& x, const Tensor& y) { return vxor(logical(x), y); }, "Just one"),
    register_unary(
        "LogicalNot", [](const Tensor& x) { return vnot(logical(x)); }, "The opposite"),
    register_unary(
        "IsNan", [](const Tensor& x) { return widened(x) != widened(x); }, "Whether x is NaN"),
    register_unary(
        "IsInf", [](const Tensor& x) { return vabs(widened(x)) == INFINITY; }, "Whether x is infinite"),
    register_unary(
        "IsFinite", [](const Tensor& x) { return vabs(widened(x)) < INFINITY; },
        "Whether x is neither infinite nor NaN"),
};

Tensor choose(const Tensor& condition, const Tensor& x, const Tensor& y) {
  para_check::check_dtype(condition.dtype(), {boolean}, "condition");
  const Shape shape = shape_util::unify_broadcast_shapes({condition.shape(), x.shape(), y.shape()}).back();
  return vsel(broadcast(condition, shape), broadcast(x, shape), broadcast(y, shape));
}
const auto select_op =
    register_op_compute("Select", choose, {"condition", "x", "y"},
                        builtin("x where the condition holds, else y, broadcast as NumPy does"));

}  // namespace
}  // namespace opsmith::ops
