#include "opsmith/base/minifloat.h"

#include <algorithm>
#include <cmath>

namespace opsmith::detail {

Minifloat minifloat_of(DType dtype) {
  switch (dtype) {
    case f4e2m1: return {0x8, 1, 1, 0x7, 0x7, 0};
    case f8e4m3fn: return {0x80, 3, 7, 0x7e, 0x7f, 0x7f};
    case f8e4m3fnuz: return {0x80, 3, 8, 0x7f, 0x80, 0x80};
    case f8e5m2: return {0x80, 2, 15, 0x7b, 0x7c, 0x7e};
    default: return {0x80, 2, 16, 0x7f, 0x80, 0x80};
  }
}

uint64_t encode_minifloat(Number value, DType dtype) {
  if (dtype == f8e8m0) {
    if (!std::isfinite(value) || value <= 0) return 255;
    const int exponent = std::ilogb(value);
    return std::clamp(127 + exponent + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0), 0, 255);
  }
  const Minifloat format = minifloat_of(dtype);
  if (std::isnan(value)) return format.nan;
  const Number size = std::min<Number>(std::abs(value), 0x1p20);
  // Subnormals share the smallest normal's exponent, and a leading 1 carries into the exponent's field.
  const int exponent = std::max(size == 0 ? INT32_MIN : std::ilogb(size), 1 - format.bias);
  int code = ((exponent + format.bias - 1) << format.fraction_bits) +
             static_cast<int>(std::nearbyint(std::ldexp(size, format.fraction_bits - exponent)));
  if (code > format.largest) code = format.overflow;
  return std::signbit(value) && (code != 0 || !format.has_one_zero()) ? code | format.sign_bit : code;
}

Number decode_minifloat(uint64_t bits, DType dtype) {
  const auto byte = static_cast<int>(bits & 255);
  if (dtype == f8e8m0) return byte == 255 ? NAN : std::ldexp(1.0L, byte - 127);
  const Minifloat format = minifloat_of(dtype);
  const int code = byte & (format.sign_bit - 1);
  const Number sign = (byte & format.sign_bit) != 0 ? -1 : 1;
  if (format.has_infinity() && code == format.overflow) return sign * INFINITY;
  if (code > format.largest || (format.has_one_zero() && byte == format.nan)) return NAN;
  const int exponent = std::max(code >> format.fraction_bits, 1);
  return sign * std::ldexp(static_cast<Number>(code - ((exponent - 1) << format.fraction_bits)),
                           exponent - format.bias - format.fraction_bits);
}

}  // namespace opsmith::detail
