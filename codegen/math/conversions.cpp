#include "opsmith/codegen/math/conversions.h"

#include <cmath>

#include "opsmith/base/minifloat.h"
#include "opsmith/codegen/math/floats.h"

namespace opsmith::detail {
namespace {

Value f16_to_f32(const Value& half) {
  if (has_f16_conversions(half)) return hardware_f16_to_f32(half);
  const Value bits = raw_cast(half, u32);
  const Value shifted = (bits & 0x7fff) << 13;
  const Value finite = reinterpret(shifted, f32) * 0x1p112;  // Moves the bias, and normalises a subnormal.
  const Value unsigned_bits = select((bits & 0x7c00) == 0x7c00, shifted | 0x7f800000, bits_of(finite));
  return reinterpret(unsigned_bits | ((bits & 0x8000) << 16), f32);
}

Value f32_to_f16(const Value& x) {
  const Value size = magnitude(x);
  const Value sign = (bits_of(x) >> 16) & 0x8000;
  const Value in_range = size < 65520;
  const Value special = select(is_nan(x), sign.constant(0x7e00), 0x7c00);
  if (has_f16_conversions(x)) {
    return raw_cast(sign | select(in_range, raw_cast(hardware_f32_to_f16(size), u32), special), u16);
  }
  const Value bits = bits_of(size);
  const Value normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  const Value subnormal = bits_of(size + 0.5) - 0x3f000000;  // The last place of 0.5 is that of a subnormal.
  return raw_cast(sign | select(in_range, select(size < 0x1p-14, subnormal, normal), special), u16);
}

Value f32_to_bf16(const Value& x) {
  const Value bits = bits_of(x);
  return raw_cast(select(is_nan(x), bits | 0x400000, bits + 0x7fff + ((bits >> 16) & 1)) >> 16, u16);
}

Value f64_to_f32(const Value& x) {
  const Value size = magnitude(x);
  const Value special = select(is_nan(x), x.constant(not_a_number, f32), infinity);
  const Value sign = reinterpret(raw_cast(bits_of(x) >> 32, u32), f32);
  return times_sign_of(select(size < 0x1.ffffffp127, raw_cast(size, f32), special), sign);
}

/// Rounds to odd: an inexact result keeps a 1 in its last place, so that a later, coarser rounding still sees
/// which side of a tie the value was on.
Value to_f32_for_narrowing(const Value& x) {
  if (x.dtype == f32 || size_of(x.dtype) <= 2) return raw_cast(x, f32);
  if (x.dtype == i64 || x.dtype == u64) {
    const Value sticky = ((x | ((x & 0x7ff) + 0x7ff)) >> 11) << 11;
    return to_f32_for_narrowing(raw_cast(select(magnitude(raw_cast(x, f64)) < 0x1p53, x, sticky), f64));
  }
  const Value wide = raw_cast(x, f64);
  const Value nearest = f64_to_f32(wide);
  const Value back = raw_cast(nearest, f64);
  const Value toward_zero = bits_of(nearest) - raw_cast(magnitude(back) > magnitude(wide), u32);
  return reinterpret(toward_zero | raw_cast(back != wide, u32), f32);
}

Value minifloat_to_f32(const Value& byte, DType dtype) {
  const Value bits = raw_cast(byte, i32);
  if (dtype == f8e8m0) {
    return reinterpret(select(bits == 0, 1 << 22, select(bits == 255, 0x7fc00000, bits << 23)), f32);
  }
  const Minifloat format = minifloat_of(dtype);
  const Value code = bits & (format.sign_bit - 1);
  const Value normal = reinterpret((code << (23 - format.fraction_bits)) + ((127 - format.bias) << 23), f32);
  const Value subnormal = raw_cast(code, f32) * std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
  Value size = select(code < (1 << format.fraction_bits), subnormal, normal);
  if (format.nan != 0) {
    size = select(format.has_one_zero() ? bits == format.nan : code > format.largest, not_a_number, size);
  }
  if (format.has_infinity()) size = select(code == format.overflow, infinity, size);
  return times_sign_of(size, reinterpret(bits << (32 - bit_width(dtype)), f32));
}

Value f32_to_minifloat(const Value& x, DType dtype) {
  const Value size = magnitude(x);
  const Value bits = bits_of(size);
  if (dtype == f8e8m0) {
    const Value nearest = select(bits < 0x600000, 0, (bits + 0x400000) >> 23);
    return raw_cast(select(x > 0, nearest, 255), u8);
  }
  const Minifloat format = minifloat_of(dtype);
  const int dropped = 23 - format.fraction_bits;
  const Value normal =
      (bits - ((127 - format.bias) << 23) + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  const Value lift =
      size.constant(std::ldexp(1.0, dropped + 1 - format.bias));  // Its last place is a subnormal's.
  const Value nearest =
      select(size < std::ldexp(1.0, 1 - format.bias), bits_of(size + lift) - bits_of(lift), normal);
  const Value code = select(nearest > format.largest, format.overflow, nearest);
  const Value sign = (bits_of(x) >> (32 - bit_width(dtype))) & format.sign_bit;
  return raw_cast(
      select(is_nan(x), format.nan, code | (format.has_one_zero() ? select(code == 0, 0, sign) : sign)), u8);
}

Value narrow_integer_to_i32(const Value& byte, DType dtype) {
  const int unused = 32 - bit_width(dtype);
  return reinterpret(raw_cast(byte, lowest(dtype) < 0 ? i32 : u32) << unused >> unused, i32);
}

/// A small integer's ends are floats too, so it saturates before it leaves the wide lanes.
Value saturated_in_i32(const Value& x, DType dtype) {
  const Value number = lowest(dtype) < 0 ? select(is_nan(x), 0, x) : x;
  const Value raised = select(number > lowest(dtype), number, lowest(dtype));
  return raw_cast(select(raised < highest(dtype), raised, highest(dtype)), i32);
}

Value float_to_integer(const Value& x, DType dtype) {
  if (size_of(dtype) < 4) return raw_cast(saturated_in_i32(x, dtype), dtype);
  const Value inside = raw_cast(x, dtype);
  const Value below = select(is_nan(x), inside.constant(0), lowest(dtype));
  return select(x > lowest(dtype), select(x < highest(dtype) + 1, inside, highest(dtype)), below);
}

}  // namespace

Value convert_value(const Value& x, DType from, DType to) {
  if (from == to) return x;
  if (from == f16) return convert_value(f16_to_f32(x), f32, to);
  if (from == bf16) return convert_value(reinterpret(raw_cast(x, u32) << 16, f32), f32, to);
  if (is_narrow_float(from)) return convert_value(minifloat_to_f32(x, from), f32, to);
  if (is_narrow(from)) return convert_value(narrow_integer_to_i32(x, from), i32, to);
  if (from == boolean) return select(x, x.constant(1, to), x.constant(0, to));
  if (to == boolean) return x != 0;
  if (to == f16) return f32_to_f16(to_f32_for_narrowing(x));
  if (to == bf16) return f32_to_bf16(to_f32_for_narrowing(x));
  if (is_narrow_float(to)) return f32_to_minifloat(to_f32_for_narrowing(x), to);
  if (is_narrow(to)) {
    return raw_cast(is_float(from) ? saturated_in_i32(x, to) : x, u8) & ((1 << bit_width(to)) - 1);
  }
  if (from == f64 && to == f32) return f64_to_f32(x);
  return is_float(from) && is_integer(to) ? float_to_integer(x, to) : raw_cast(x, to);
}

}  // namespace opsmith::detail
