#include "opsmith/base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "opsmith/base/bits.h"
#include "opsmith/base/minifloat.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace {

static_assert(std::numeric_limits<Number>::digits >= 64);

struct Traits {
  const char* name;
  const char* long_name;
  int bits;
  int fraction_bits = 0;
};

const Traits& traits(DType dtype) {
  // clang-format off
  static constexpr Traits table[] = {
      {"f16", "float16", 16, 10}, {"bf16", "bfloat16", 16, 7}, {"f32", "float32", 32, 23}, {"f64", "float64", 64, 52},
      {"i8", "int8", 8}, {"i16", "int16", 16}, {"i32", "int32", 32}, {"i64", "int64", 64},
      {"u8", "uint8", 8}, {"u16", "uint16", 16}, {"u32", "uint32", 32}, {"u64", "uint64", 64},
      {"boolean", "bool", 8},
      {"i2", "int2", 2}, {"i4", "int4", 4}, {"u2", "uint2", 2}, {"u4", "uint4", 4},
      {"f4e2m1", "float4_e2m1fn", 4}, {"f8e4m3fn", "float8_e4m3fn", 8}, {"f8e4m3fnuz", "float8_e4m3fnuz", 8},
      {"f8e5m2", "float8_e5m2", 8}, {"f8e5m2fnuz", "float8_e5m2fnuz", 8}, {"f8e8m0", "float8_e8m0fnu", 8}};
  // clang-format on
  return table[static_cast<int>(dtype)];
}

bool has_sign(DType dtype) { return is_signed_integer(dtype) || dtype == i2 || dtype == i4; }

constexpr Number infinity = std::numeric_limits<Number>::infinity();

/// The exponent that `value` is stored with: subnormals share the smallest normal's.
int stored_exponent(Number value, DType dtype) {
  return std::max(std::ilogb(value), 1 - detail::max_exponent(dtype));
}

Number round_to_16_bits(Number value, DType dtype) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int last_place = stored_exponent(value, dtype) - detail::fraction_bits(dtype);
  const Number rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  const bool overflows = rounded != 0 && std::ilogb(rounded) > detail::max_exponent(dtype);
  return overflows ? std::copysign(infinity, value) : rounded;
}

uint64_t f16_to_bits(Number value) {
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::isinf(value)) return sign | 0x7c00;
  if (value == 0) return sign;
  // A normal value's leading 1 carries into the exponent field.
  const int exponent = stored_exponent(value, f16);
  const auto significand = static_cast<uint64_t>(std::ldexp(std::abs(value), 10 - exponent));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10) + significand);
}

Number f16_from_bits(uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<Number>(bits & 1023);
  const Number special = fraction == 0 ? infinity : std::numeric_limits<Number>::quiet_NaN();
  const Number finite =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return std::copysign(exponent == 31 ? special : finite, (bits & 0x8000) != 0 ? -1 : 1);
}

}  // namespace

int size_of(DType dtype) { return (traits(dtype).bits + 7) / 8; }

Number highest(DType dtype) {
  if (is_float(dtype)) return infinity;
  if (dtype == boolean) return 1;
  if (is_narrow_float(dtype)) {
    return detail::decode_minifloat(dtype == f8e8m0 ? 254 : detail::minifloat_of(dtype).largest, dtype);
  }
  return static_cast<Number>(~uint64_t{0} >> (64 - traits(dtype).bits + (has_sign(dtype) ? 1 : 0)));
}

Number lowest(DType dtype) {
  if (is_narrow_float(dtype)) return dtype == f8e8m0 ? detail::decode_minifloat(0, dtype) : -highest(dtype);
  return is_float(dtype) || has_sign(dtype) ? -highest(dtype) - 1 : 0;
}

Number convert(Number value, DType dtype) {
  if (dtype == f32) return static_cast<float>(value);
  if (dtype == f64) return static_cast<double>(value);
  if (is_float(dtype)) return round_to_16_bits(value, dtype);
  if (is_narrow_float(dtype)) return detail::decode_minifloat(detail::encode_minifloat(value, dtype), dtype);
  if (dtype == boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value) || std::abs(value) < 1) return 0;
  return std::clamp(std::trunc(value), lowest(dtype), highest(dtype));
}

std::string to_string(DType dtype) { return traits(dtype).name; }

DType parse_dtype(std::string_view name) {
  std::string plain(name);
  std::ranges::transform(plain, plain.begin(), [](unsigned char c) { return std::tolower(c); });
  for (const std::string_view package : {"numpy.", "np.", "torch."}) {
    if (plain.starts_with(package)) plain.erase(0, package.size());
  }
  // `float` is left out, since it is f64 to NumPy and f32 to ONNX.
  constexpr std::pair<std::string_view, DType> others[] = {
      {"half", f16}, {"single", f32}, {"double", f64},   {"fp16", f16},
      {"fp32", f32}, {"fp64", f64},   {"bool_", boolean}};
  for (const auto& [other, dtype] : others) {
    if (plain == other) return dtype;
  }
  const auto is_named = [&](DType dtype) {
    return plain == traits(dtype).name || plain == traits(dtype).long_name;
  };
  for (const auto dtypes : {std::span<const DType>(all_dtypes), std::span<const DType>(narrow_dtypes)}) {
    if (const auto found = std::ranges::find_if(dtypes, is_named); found != dtypes.end()) return *found;
  }
  detail::fail("got the dtype `{}`, expected one of {}, or a narrow one: {}", name,
               detail::joined(all_dtypes), detail::joined(narrow_dtypes));
}

namespace detail {

uint64_t to_bits(Number value, DType dtype) {
  if (is_narrow_float(dtype)) return encode_minifloat(value, dtype);
  if (is_narrow(dtype)) return to_bits(value, i8) & ((1U << bit_width(dtype)) - 1);
  switch (dtype) {
    case f16: return f16_to_bits(value);
    case bf16: return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
    case f32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case f64: return std::bit_cast<uint64_t>(static_cast<double>(value));
    default:
      return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
  }
}

Number from_bits(uint64_t bits, DType dtype) {
  if (is_narrow_float(dtype)) return decode_minifloat(bits, dtype);
  const int unused = 64 - bit_width(dtype);
  switch (dtype) {
    case f16: return f16_from_bits(bits);
    case bf16: return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
    case f32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case f64: return std::bit_cast<double>(bits);
    case boolean: return (bits & 0xff) != 0 ? 1 : 0;
    default:
      if (has_sign(dtype)) {
        return static_cast<Number>(static_cast<int64_t>(bits << unused) >> unused);
      }
      return static_cast<Number>((bits << unused) >> unused);
  }
}

int bit_width(DType dtype) { return traits(dtype).bits; }

DType bits_dtype(DType dtype) {
  const int bytes = size_of(dtype);
  return bytes == 1 ? u8 : bytes == 2 ? u16 : bytes == 4 ? u32 : u64;
}

int fraction_bits(DType dtype) { return traits(dtype).fraction_bits; }

int max_exponent(DType dtype) { return (1 << ((8 * size_of(dtype)) - fraction_bits(dtype) - 2)) - 1; }

}  // namespace detail
}  // namespace opsmith
