#pragma once

// Math functions of f32 or f64, without branches or calls. Their errors are in docs/numerics.md.
//
// Each works out the ordinary case as if every lane were ordinary, and then selects the special cases by
// looking at the argument itself, since `multiply_add` makes nothing of a NaN or an infinity.

#include "opsmith/codegen/value.h"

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

}  // namespace opsmith::detail
