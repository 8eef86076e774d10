#include "opsmith/base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace {

static_assert(std::numeric_limits<Number>::digits >= 64);

struct Traits {
  const char* name;
  const char* long_name;
  int bytes;
  int fraction_bits = 0;
};

const Traits& traits(DType dtype) {
  static constexpr Traits table[] = {
      {"f16", "float16", 2, 10}, {"bf16", "bfloat16", 2, 7}, {"f32", "float32", 4, 23},
      {"f64", "float64", 8, 52}, {"i8", "int8", 1},          {"i16", "int16", 2},
      {"i32", "int32", 4},       {"i64", "int64", 8},        {"u8", "uint8", 1},
      {"u16", "uint16", 2},      {"u32", "uint32", 4},       {"u64", "uint64", 8},
      {"boolean", "bool", 1}};
  return table[static_cast<int>(dtype)];
}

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

int size_of(DType dtype) { return traits(dtype).bytes; }

Number highest(DType dtype) {
  if (is_float(dtype)) return infinity;
  if (dtype == boolean) return 1;
  return static_cast<Number>(~uint64_t{0} >>
                             (64 - (8 * size_of(dtype)) + (is_signed_integer(dtype) ? 1 : 0)));
}

Number lowest(DType dtype) { return is_float(dtype) || is_signed_integer(dtype) ? -highest(dtype) - 1 : 0; }

Number convert(Number value, DType dtype) {
  if (dtype == f32) return static_cast<float>(value);
  if (dtype == f64) return static_cast<double>(value);
  if (is_float(dtype)) return round_to_16_bits(value, dtype);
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
  for (const DType dtype : all_dtypes) {
    if (plain == traits(dtype).name || plain == traits(dtype).long_name) return dtype;
  }
  detail::fail("got the dtype `{}`, expected one of {}", name, detail::joined(all_dtypes));
}

namespace detail {

uint64_t to_bits(Number value, DType dtype) {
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
  const int unused = 64 - (8 * size_of(dtype));
  switch (dtype) {
    case f16: return f16_from_bits(bits);
    case bf16: return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
    case f32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case f64: return std::bit_cast<double>(bits);
    case boolean: return (bits & 0xff) != 0 ? 1 : 0;
    default:
      if (is_signed_integer(dtype)) {
        return static_cast<Number>(static_cast<int64_t>(bits << unused) >> unused);
      }
      return static_cast<Number>((bits << unused) >> unused);
  }
}

DType bits_dtype(DType dtype) {
  const int bytes = size_of(dtype);
  return bytes == 1 ? u8 : bytes == 2 ? u16 : bytes == 4 ? u32 : u64;
}

int fraction_bits(DType dtype) { return traits(dtype).fraction_bits; }

int max_exponent(DType dtype) { return (1 << ((8 * size_of(dtype)) - fraction_bits(dtype) - 2)) - 1; }

}  // namespace detail
}  // namespace opsmith
