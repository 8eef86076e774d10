#include "opsmith/codegen/conversions.h"

#include "opsmith/codegen/floats.h"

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

Value float_to_integer(const Value& x, DType dtype) {
  const Value inside = raw_cast(raw_cast(x, size_of(dtype) < 4 ? i32 : dtype), dtype);
  const Value below = select(is_nan(x), inside.constant(0), lowest(dtype));
  return select(x > lowest(dtype), select(x < highest(dtype) + 1, inside, highest(dtype)), below);
}

}  // namespace

Value convert_value(const Value& x, DType from, DType to) {
  if (from == to) return x;
  if (from == f16) return convert_value(f16_to_f32(x), f32, to);
  if (from == bf16) return convert_value(reinterpret(raw_cast(x, u32) << 16, f32), f32, to);
  if (from == boolean) return select(x, x.constant(1, to), x.constant(0, to));
  if (to == boolean) return x != 0;
  if (to == f16) return f32_to_f16(to_f32_for_narrowing(x));
  if (to == bf16) return f32_to_bf16(to_f32_for_narrowing(x));
  if (from == f64 && to == f32) return f64_to_f32(x);
  return is_float(from) && is_integer(to) ? float_to_integer(x, to) : raw_cast(x, to);
}

}  // namespace opsmith::detail
