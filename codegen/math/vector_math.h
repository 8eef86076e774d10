#pragma once

// Math functions of f32 or f64, without calls. Their errors are in docs/reference/numerics.md.
//
// Each works out the ordinary case as if every lane were ordinary, and then selects the special cases by
// looking at the argument itself, since `multiply_add` makes nothing of a NaN or an infinity.

#include "opsmith/codegen/math/value.h"

namespace opsmith::detail {

Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value erf(const Value& x);
Value pow(const Value& x, const Value& y);
Value sin(const Value& x);
Value cos(const Value& x);
Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value atan(const Value& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value asinh(const Value& x);
Value acosh(const Value& x);
Value atanh(const Value& x);
Value atan2(const Value& y, const Value& x);

}  // namespace opsmith::detail
