#pragma once

#include "opsmith/base/dtype.h"

namespace opsmith::detail {

/// The stored form of a value that `dtype` can hold, in the low bits.
uint64_t to_bits(Number value, DType dtype);
/// The inverse. Higher bits are ignored, which is how integers wrap.
Number from_bits(uint64_t bits, DType dtype);

/// The bits that an element needs: fewer than it takes in an array, for some narrow dtypes.
int bit_width(DType dtype);

constexpr bool is_whole_number(DType dtype) { return is_integer(dtype) || is_narrow_integer(dtype); }

/// The unsigned dtype as wide as `dtype`.
DType bits_dtype(DType dtype);
/// f32 for the two 16-bit floats, which are storage types only; otherwise `dtype` itself.
constexpr DType arithmetic_dtype(DType dtype) { return dtype == f16 || dtype == bf16 ? f32 : dtype; }

/// The stored bits of a float's fraction.
int fraction_bits(DType dtype);
/// The exponent of a float's largest finite value, which is also its bias.
int max_exponent(DType dtype);

}  // namespace opsmith::detail
