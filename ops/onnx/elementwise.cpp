#include <cmath>

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

using Pairwise = std::function<Tensor(const Tensor&, const Tensor&)>;

Pairwise from_library(const std::string& op) {
  return [op](const Tensor& a, const Tensor& b) { return library(op, {a, b}); };
}

/// `b` with its first axis under `axis` of `a`.
Tensor aligned(const Tensor& b, const Tensor& a, int axis) {
  Shape shape = b.shape();
  shape.resize(std::max(a.rank() - axis_in(a, axis), b.rank()), 1);
  return reshape(b, shape);
}

void define_binary(const std::string& name, const Pairwise& function) {
  const auto before_numpy_rules = [function](const Tensor& a, const Tensor& b, bool stretches,
                                             std::optional<int> axis) {
    return function(a, stretches && axis ? aligned(b, a, *axis) : b);
  };
  define(name, before_numpy_rules, {"A", "B", {"broadcast", false}, "axis"});
  define(name, function, {"A", "B"}, 7);
}

void define_variadic(const std::string& name, const Pairwise& function, bool divides = false) {
  const auto fold = [function, divides](const Tensors& inputs) {
    if (inputs.empty()) refuse("data", "no inputs", "at least one");
    const Tensor total = std::accumulate(inputs.begin() + 1, inputs.end(), inputs[0], function);
    return divides ? total / inputs.size() : total;
  };
  define(name, fold, {"data"});
}

Tensor power(const Tensor& x, const Tensor& y) {
  const std::optional<Array> exponent = count_of(y.shape()) == 1 ? known_constant(y) : std::nullopt;
  if (exponent && (exponent->get(0) == 2 || exponent->get(0) == 3)) {
    const Tensor wide = is_float(x.dtype()) ? widened(x) : x;
    const Tensor result = exponent->get(0) == 2 ? wide * wide : wide * wide * wide;
    return broadcast(cast_to(result, x.dtype()), shape_util::broadcast_shapes(x.shape(), y.shape()).result);
  }
  const DType dtype = is_float(x.dtype()) ? widened(x).dtype() : is_float(y.dtype()) ? f64 : x.dtype();
  return cast_to(library("Pow", {cast_to(x, dtype), cast_to(y, dtype)}), x.dtype());
}

Tensor remainder(const Tensor& a, const Tensor& b, bool fmod) {
  if (!fmod) return library("FloorMod", {a, b});
  const Shape shape = shape_util::broadcast_shapes(a.shape(), b.shape()).result;
  const Tensor x = broadcast(a, shape);
  const Tensor y = broadcast(b, shape);
  if (!is_float(a.dtype())) return x - (library("Div", {x, y}) * y);
  return compute(shape, [&](const Indices& i) {
    const Expr rest = abs(x(i)) % abs(y(i));
    return select(x(i) < 0, -rest, select(x(i) == 0, rest * x(i), rest));
  });
}

const auto same_as_the_library = [] {
  for (const char* name :
       {"Abs",      "Acos",       "Acosh", "Asin",  "Asinh",   "Atan",      "Atanh", "Ceil",
        "Cos",      "Cosh",       "Erf",   "Exp",   "Floor",   "HardSwish", "Log",   "Mish",
        "Neg",      "Reciprocal", "Relu",  "Round", "Sigmoid", "Sign",      "Sin",   "Sinh",
        "Softplus", "Softsign",   "Sqrt",  "Tan",   "Tanh",    "Size",      "Expm1", "Log1p"}) {
    define(name, [name](const Tensor& x) { return library(name, {x}); }, {"X"});
  }
  for (const auto& names : {std::pair("Not", "LogicalNot"), {"BitwiseNot", "Invert"}, {"IsNaN", "IsNan"}}) {
    define(names.first, [names](const Tensor& x) { return library(names.second, {x}); }, {"X"});
  }
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater"}) {
    define_binary(name, from_library(name));
  }
  for (const std::string name : {"And", "Or", "Xor"}) {
    define_binary(name, from_library("Logical" + name));
    define("Bitwise" + name, from_library("Bitwise" + name), {"A", "B"});
  }
  define_binary("Pow", power);
  define("LessOrEqual", from_library("LessEqual"), {"A", "B"});
  define("GreaterOrEqual", from_library("GreaterEqual"), {"A", "B"});
  define_variadic("Max", from_library("Maximum"));
  define_variadic("Min", from_library("Minimum"));
  define_variadic("Sum", from_library("Add"));
  define_variadic("Mean", from_library("Add"), /*divides=*/true);
  return Registration();
}();

const auto mod_op = define("Mod", remainder, {"A", "B", {"fmod", false}});

enum class Direction : uint8_t { LEFT, RIGHT };

Tensor shift(const Tensor& x, const Tensor& y, Direction direction) {
  return library(direction == Direction::LEFT ? "LeftShift" : "RightShift", {x, y});
}
const auto bit_shift_op = define("BitShift", shift, {"X", "Y", "direction"});

Tensor where(const Tensor& condition, const Tensor& x, const Tensor& y) {
  return library("Select", {condition, x, y});
}
const auto where_op = define("Where", where, {"condition", "X", "Y"});

Tensor is_infinite(const Tensor& x, bool negative, bool positive) {
  return each(widened(x),
              [&](const Expr& v) { return (v == -INFINITY && negative) || (v == INFINITY && positive); });
}
const auto is_inf_op =
    define("IsInf", is_infinite, {"X", {"detect_negative", true}, {"detect_positive", true}});

enum class RoundMode : uint8_t { up, down, nearest };

/// The power of two above or below the size of `x`, or the nearest. `f8e8m0` holds nothing else.
Tensor power_of_two(const Tensor& x, bool saturate, RoundMode mode) {
  return each(cast_to(x, f64), [&](const Expr& value) {
    const Expr size = saturate ? min(max(abs(value), lowest(f8e8m0)), highest(f8e8m0)) : abs(value);
    const Expr nearest = cast(cast(size, f8e8m0), f64);
    if (mode == RoundMode::nearest) return cast(nearest, f8e8m0);
    return cast(mode == RoundMode::up ? select(nearest < size, nearest * 2, size)
                                      : select(nearest <= size, size, size / 2),
                f8e8m0);
  });
}

Tensor converted(const Tensor& x, DType dtype, bool saturate, RoundMode mode) {
  if (x.dtype() == dtype) return x;
  if (dtype == f8e8m0) return power_of_two(x, saturate, mode);
  if (is_narrow_integer(dtype)) {
    return cast_to(cast_to(x, size_of(x.dtype()) == 8 ? i64 : i32), dtype);  // It wraps.
  }
  return saturate ? saturated_to(x, dtype) : cast_to(x, dtype);
}

Tensor convert_to(const Tensor& x, int64_t to, bool saturate, RoundMode mode) {
  return converted(x, dtype_from(to), saturate, mode);
}
const auto cast_op = define("Cast", convert_to, {"input", "to", {"saturate", true}, {"round_mode", "up"}});

Tensor convert_like(const Tensor& x, const Tensor& model, bool saturate, RoundMode mode) {
  return converted(x, model.dtype(), saturate, mode);
}
const auto cast_like_op =
    define("CastLike", convert_like, {"input", "target_type", {"saturate", true}, {"round_mode", "up"}});

Tensor same_bits(const Tensor& x, int64_t to) {
  return each(x, [&](const Expr& value) { return bit_cast(value, dtype_from(to)); });
}
const auto bit_cast_op = define("BitCast", same_bits, {"input", "to"});

Tensor clipped(const Tensor& x, const Optional& low, const Optional& high) {
  const Tensor raised = low ? vmaxs(x, scalar(*low)) : x;
  return high ? vmins(raised, scalar(*high)) : raised;
}
const auto clip_op = define("Clip", clipped, {"input", "min", "max"});

Tensor prelu_by_channel(const Tensor& x, const Tensor& slope) {
  return library("PRelu", {x, slope.rank() == 1 && x.rank() > 1 ? aligned(slope, x, 1) : slope});
}
const auto prelu_by_channel_op = define("PRelu", prelu_by_channel, {"X", "slope"});
const auto prelu_op = define("PRelu", from_library("PRelu"), {"X", "slope"}, 7);

Tensor leaky_relu(const Tensor& x, float alpha) { return library("LeakyRelu", {x}, {{"alpha", alpha}}); }
const auto leaky_relu_op = define("LeakyRelu", leaky_relu, {"X", {"alpha", 0.01f}});

Tensor selu(const Tensor& x, float alpha, float gamma) {
  return library("Elu", {x}, {{"alpha", alpha}, {"scale", gamma}});
}
const auto selu_op = define("Selu", selu, {"X", {"alpha", 1.67326319f}, {"gamma", 1.05070102f}});

Tensor elu(const Tensor& x, float alpha) { return selu(x, alpha, 1); }
const auto elu_op = define("Elu", elu, {"X", {"alpha", 1}});

Tensor celu(const Tensor& x, float alpha) {
  const Tensor wide = widened(x);
  return cast_to(vsel(wide < 0, alpha * vexpm1(wide / alpha), wide), x.dtype());
}
const auto celu_op = define("Celu", celu, {"X", {"alpha", 1}});

Tensor hard_sigmoid(const Tensor& x, float alpha, float beta) {
  return library("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
}
const auto hard_sigmoid_op = define("HardSigmoid", hard_sigmoid, {"X", {"alpha", 0.2f}, {"beta", 0.5f}});

Tensor gelu(const Tensor& x, const std::string& approximate) {
  return library("Gelu", {x}, {{"approximate", approximate}});
}
const auto gelu_op = define("Gelu", gelu, {"X", {"approximate", "none"}});

Tensor swish(const Tensor& x, float alpha) {
  return cast_to(widened(x) * vsigmoid(alpha * widened(x)), x.dtype());
}
const auto swish_op = define("Swish", swish, {"X", {"alpha", 1}});

Tensor swish_gated(const Tensor& gate, const Tensor& x, float alpha) {
  return cast_to(vmul(swish(widened(gate, "A"), alpha), widened_like(x, "B", gate)), gate.dtype());
}
const auto swi_glu_op = define("SwiGLU", swish_gated, {"A", "B", {"alpha", 1}});

Tensor gelu_gated(const Tensor& gate, const Tensor& x, const std::string& approximate) {
  return cast_to(vmul(gelu(widened(gate, "A"), approximate), widened_like(x, "B", gate)), gate.dtype());
}
const auto ge_glu_op = define("GeGLU", gelu_gated, {"A", "B", {"approximate", "none"}});

Tensor thresholded_relu(const Tensor& x, float alpha) { return vsel(widened(x) > alpha, x, 0); }
const auto thresholded_relu_op = define("ThresholdedRelu", thresholded_relu, {"X", {"alpha", 1}});

Tensor shrink(const Tensor& x, float bias, float lambd) {
  const Tensor wide = is_float(x.dtype()) ? widened(x) : cast_to(x, f64);
  return cast_to(vsel(wide < -lambd, wide + bias, vsel(wide > lambd, wide - bias, 0)), x.dtype());
}
const auto shrink_op = define("Shrink", shrink, {"input", {"bias", 0}, {"lambd", 0.5f}});

}  // namespace
}  // namespace opsmith::ops::onnx
