#include "opsmith/dsl/ir/semantics.h"

#include <cmath>
#include <numeric>

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

double floor_remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest == 0 ? std::copysign(0.0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/// Arithmetic is done in double: exact rounding for f64, and wide enough that a second rounding to any
/// narrower float changes nothing.
Number apply_to_floats(Op op, Number a, Number b) {
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  switch (op) {
    case Op::add: return x + y;
    case Op::subtract: return x - y;
    case Op::multiply: return x * y;
    case Op::divide: return x / y;
    case Op::modulo: return floor_remainder(x, y);
    case Op::sqrt: return std::sqrt(x);
    case Op::negate: return -x;
    case Op::abs: return std::abs(x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::trunc: return std::trunc(x);
    case Op::round: return std::nearbyint(x);
    case Op::rsqrt: return 1 / std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log1p: return std::log1p(a);
    case Op::tanh: return std::tanh(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::atan2: return std::atan2(a, b);
    case Op::pow: return std::isinf(x) ? std::pow(x, y) : std::pow(a, b);  // powl errs on (-inf, -2^63).
    default: throw InternalError(formatted("`{}` of floats", traits(op).name));
  }
}

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide floor_quotient(Wide a, Wide b) { return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

uint64_t power(Wide base, Wide exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (Wide rest = exponent < 0 ? -exponent : exponent; rest > 0; rest /= 2) {
    if (rest % 2 == 1) result *= square;
    square *= square;
  }
  return result;
}

Wide dot_bytes(Wide a, Wide b) {
  Wide sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += ((a >> shift) & 255) * static_cast<int8_t>(b >> shift);
  return sum;
}

/// The caller keeps the low bits.
Wide apply_to_integers(Op op, int bits, Wide a, Wide b) {
  const auto magnitude = [](Wide value) { return static_cast<uint64_t>(value < 0 ? -value : value); };
  const bool shifts_out = b < 0 || b >= bits;
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return static_cast<Wide>(static_cast<UnsignedWide>(a) * static_cast<UnsignedWide>(b));
    case Op::dot: return (Wide{static_cast<int16_t>(a)} * static_cast<int16_t>(b)) + ((a >> 16) * (b >> 16));
    case Op::dot_bytes: return dot_bytes(a, b);
    case Op::divide: return b == 0 ? 0 : floor_quotient(a, b);
    case Op::modulo: return b == 0 ? 0 : a - (b * floor_quotient(a, b));
    case Op::gcd: return std::gcd(magnitude(a), magnitude(b));
    case Op::pow: return power(a, b);
    case Op::negate: return -a;
    case Op::abs: return magnitude(a);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return shifts_out ? 0 : a << b;
    case Op::shift_right: return a >> (shifts_out ? bits : b);
    default: throw InternalError(formatted("`{}` of integers", traits(op).name));
  }
}

}  // namespace

Number apply(Op op, DType dtype, Number a, Number b) {
  switch (op) {
    case Op::less: return a < b ? 1 : 0;
    case Op::less_equal: return a <= b ? 1 : 0;
    case Op::equal: return a == b ? 1 : 0;
    case Op::min: return b < a || std::isnan(b) ? b : a;
    case Op::max: return b > a || std::isnan(b) ? b : a;
    case Op::widen_pair: {
      const uint64_t bytes = to_bits(a, u16);
      return (from_bits(bytes >> 8, i8) * 65536) + apply_cast(from_bits(bytes, i8), i8, u16);
    }
    default: break;
  }
  if (is_float(dtype)) return convert(apply_to_floats(op, a, b), dtype);
  const auto bits = static_cast<uint64_t>(
      apply_to_integers(op, 8 * size_of(dtype), static_cast<Wide>(a), static_cast<Wide>(b)));
  return from_bits(dtype == boolean ? bits & 1 : bits, dtype);
}

Number apply_cast(Number value, DType from, DType to) {
  return is_whole_number(from) && is_whole_number(to) ? from_bits(to_bits(value, i64), to)
                                                      : convert(value, to);
}

}  // namespace opsmith::detail
