#pragma once

// Small pieces that the conversions and the math functions share. They take f32 or f64.

#include <limits>

#include "opsmith/base/bits.h"
#include "opsmith/codegen/math/value.h"

namespace opsmith::detail {

inline constexpr Number infinity = std::numeric_limits<Number>::infinity();
inline constexpr Number not_a_number = std::numeric_limits<Number>::quiet_NaN();

inline Value bits_of(const Value& x) { return reinterpret(x, bits_dtype(x.dtype)); }
inline uint64_t sign_bit(DType dtype) { return uint64_t{1} << ((8 * size_of(dtype)) - 1); }

inline Value magnitude(const Value& x) { return reinterpret(bits_of(x) & (sign_bit(x.dtype) - 1), x.dtype); }
inline Value negated(const Value& x) { return reinterpret(bits_of(x) ^ sign_bit(x.dtype), x.dtype); }
/// `x`, negated where the sign bit of `sign` is set.
inline Value times_sign_of(const Value& x, const Value& sign) {
  return reinterpret(bits_of(x) ^ (bits_of(sign) & sign_bit(x.dtype)), x.dtype);
}
inline Value has_sign_bit(const Value& x) { return reinterpret(x, x.dtype == f32 ? i32 : i64) < 0; }
inline Value is_finite(const Value& x) { return magnitude(x) < infinity; }

/// NaN where `x` is, and otherwise `value`.
inline Value or_nan(const Value& x, const Value& value) { return select(is_nan(x), x, value); }

/// Adding this to a float below a third of its size rounds that to a whole number, in the low bits of the
/// sum.
inline Number rounding_bias(DType dtype) {
  return static_cast<Number>(uint64_t{3} << (fraction_bits(dtype) - 1));
}

using Function = Number (*)(Number);

/// A function, and how to stand in for it.
struct Fit {
  Function function;
  Number low;
  Number high;
  int degree;
  Function weight = nullptr;  // How much an error matters at each point, if not equally everywhere.
};

/// A polynomial in `x` that is close to the function on [low, high]. `x` has to be finite.
///
/// It is fitted here, by least squares at Chebyshev points, which is within a bit of the best possible.
/// So the code shows what each polynomial is for, and holds no tables of coefficients.
Value approximate(const Value& x, const Fit& fit);

}  // namespace opsmith::detail
