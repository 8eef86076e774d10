#pragma once

// The floats of 8 bits and of 4. Their codes rise with their size, and the top bit is the sign.

#include "opsmith/base/dtype.h"

namespace opsmith::detail {

struct Minifloat {
  int sign_bit;
  int fraction_bits;
  int bias;
  int largest;   // The code of the largest finite value.
  int overflow;  // What anything larger becomes: infinity, NaN, or that value again.
  int nan;       // 0 if there is none.

  /// Then NaN has the code that -0 would have.
  bool has_one_zero() const { return nan == sign_bit; }
  bool has_infinity() const { return overflow != largest && overflow != nan; }
};

/// For any narrow float but `f8e8m0`, which is an exponent alone: it has no sign and no zero.
Minifloat minifloat_of(DType dtype);

/// These take any narrow float. Encoding rounds to nearest.
uint64_t encode_minifloat(Number value, DType dtype);
Number decode_minifloat(uint64_t bits, DType dtype);

}  // namespace opsmith::detail
