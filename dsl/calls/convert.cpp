#include "opsmith/dsl/convert.h"

#include <cmath>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

enum class Rounding : uint8_t { up, down, toward_zero, ties_to_even, ties_away };

Expr whole_number(const Expr& x, Rounding rounding) {
  switch (rounding) {
    case Rounding::up: return ceil(x);
    case Rounding::down: return floor(x);
    case Rounding::toward_zero: return trunc(x);
    case Rounding::ties_to_even: return round(x);
    default: {
      const Expr inner = trunc(x);  // Adding a half would round before the tie was seen.
      return select(abs(x - inner) >= 0.5, select(x < 0, inner - 1, inner + 1), inner);
    }
  }
}

/// Rounds to nearest, and then moves to a neighbour if need be: neighbouring floats have consecutive bits.
Expr narrowed(const Expr& value, DType dtype, Rounding rounding) {
  const Expr x = cast(value, arithmetic_dtype(value.dtype()));
  Expr nearest = cast(x, dtype);
  const auto step = [&](const Expr& from, const Expr& condition, int by) {
    const Expr bits = bitcast(from, bits_dtype(dtype));
    return select(condition, bitcast(by > 0 ? bits + 1 : bits - 1, dtype), from);
  };
  const auto magnitude = [&](const Expr& narrow) { return abs(cast(narrow, x.dtype())); };
  Expr inner = step(nearest, magnitude(nearest) > abs(x), -1);
  const Expr outer = step(nearest, magnitude(nearest) < abs(x), 1);
  switch (rounding) {
    case Rounding::up: return select(x < 0, inner, outer);
    case Rounding::down: return select(x < 0, outer, inner);
    case Rounding::toward_zero: return inner;
    case Rounding::ties_to_even: return nearest;
    default: return select(abs(x) - magnitude(inner) == magnitude(outer) - abs(x), outer, nearest);
  }
}

Tensor rounded(Call call, const Tensor& x, DType dtype, Rounding rounding) {
  call.check_dtype("x", x, numbers);
  if (is_narrow_float(dtype)) call.fail("argument `dtype`: got {}, which only cast_to converts to", dtype);
  return call.map(x.shape(), [&](const std::vector<Dim>& i) {
    const Expr value = element(x, i);
    if (!is_float(x.dtype())) return cast(value, dtype);
    if (is_float(dtype) && dtype != x.dtype() && size_of(dtype) <= size_of(x.dtype())) {
      return narrowed(value, dtype, rounding);
    }
    return cast(whole_number(value, rounding), dtype);
  });
}

}  // namespace

Tensor cast_to(const Tensor& x, DType dtype, bool /*f1628_integer_flag*/, Location caller) {
  if (x.dtype() == dtype) return x;
  return Call("cast_to", caller).map(x.shape(), [&](const std::vector<Dim>& i) {
    return cast(element(x, i), dtype);
  });
}

Tensor ceil(const Tensor& x, DType dtype, Location caller) {
  return rounded({"ceil", caller}, x, dtype, Rounding::up);
}
Tensor floor(const Tensor& x, DType dtype, Location caller) {
  return rounded({"floor", caller}, x, dtype, Rounding::down);
}
Tensor trunc(const Tensor& x, DType dtype, Location caller) {
  return rounded({"trunc", caller}, x, dtype, Rounding::toward_zero);
}
Tensor round_half_up(const Tensor& x, DType dtype, Location caller) {
  return rounded({"round_half_up", caller}, x, dtype, Rounding::ties_away);
}

Tensor round(const Tensor& x, DType dtype, int decimals, Location caller) {
  Call call("round", caller);
  if (decimals == 0) return rounded(call, x, dtype, Rounding::ties_to_even);
  call.check_dtype("x", x, numbers);
  if (decimals < -308 || decimals > 308) {
    call.fail("argument `decimals`: got {}, expected -308 to 308", decimals);
  }
  if (decimals > 0 && !is_float(x.dtype())) return cast_to(x, dtype, true, caller);
  const Expr scale = constant(std::pow(10.0L, std::abs(decimals)), f64);
  return call.map(x.shape(), [&](const std::vector<Dim>& i) {
    const Expr value = cast(element(x, i), f64);
    const Expr scaled = decimals > 0 ? value * scale : value / scale;
    const Expr result = decimals > 0 ? round(scaled) / scale : round(scaled) * scale;
    return cast(select(abs(scaled) < 0x1p53, result, value), dtype);  // Larger values have no such places.
  });
}

}  // namespace opsmith
