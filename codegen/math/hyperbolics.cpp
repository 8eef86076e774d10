// The hyperbolic functions and their inverses, arranged so that nothing cancels near 0 or overflows early.

#include <numbers>

#include "opsmith/codegen/math/floats.h"
#include "opsmith/codegen/math/vector_math.h"

namespace opsmith::detail {
namespace {

constexpr Number far = 40;  // From here on, e^-x is lost beside e^x.

/// e^x / 2 as a product of two roots, since e^x itself overflows sooner.
Value half_exponential(const Value& size) {
  const Value root = exp(size * 0.5);
  return (root * 0.5) * root;
}

/// log(1 + near), or for a large `x`, whose square could overflow, log(2x).
Value area(const Value& x, const Value& near) {
  const Value is_large = x > 0x1p30;
  return log1p(select(is_large, x - 1, near)) + select(is_large, x.constant(std::numbers::ln2_v<Number>), 0);
}

}  // namespace

Value sinh(const Value& x) {
  const Value size = magnitude(x);
  const Value grown = expm1(size);
  const Value near = (grown + (grown / (grown + 1))) * 0.5;
  return times_sign_of(select_rarely(size > far, [&] { return half_exponential(size); }, near), x);
}

Value cosh(const Value& x) {
  const Value size = magnitude(x);
  const Value grown = exp(size);
  return select_rarely(size > far, [&] { return half_exponential(size); }, (grown * 0.5) + (0.5 / grown));
}

Value asinh(const Value& x) {
  const Value size = magnitude(x);
  const Value square = size * size;
  return times_sign_of(area(size, size + (square / (1 + sqrt(1 + square)))), x);
}

Value acosh(const Value& x) {
  const Value excess = magnitude(x - 1);
  return select(x < 1, not_a_number, area(x, excess + sqrt((excess + excess) + (excess * excess))));
}

Value atanh(const Value& x) {
  const Value size = magnitude(x);
  return select(size > 1, not_a_number, times_sign_of(log1p((size + size) / (1 - size)) * 0.5, x));
}

}  // namespace opsmith::detail
