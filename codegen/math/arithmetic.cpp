#include "opsmith/codegen/math/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "opsmith/base/text.h"
#include "opsmith/codegen/math/conversions.h"
#include "opsmith/codegen/math/floats.h"
#include "opsmith/codegen/math/vector_math.h"

namespace opsmith::detail {
namespace {

/// `b > a ? b : a` is one instruction, and passes on a NaN in `a`. The other way round it passes on one in
/// `b`, and otherwise differs only in the sign of a zero. So this takes no mask, which LLVM would repack on
/// AVX2.
Value extreme(const Value& b_wins, const Value& a_wins, const Value& a, const Value& b, const Expr& b_node) {
  const Value chosen = select(b_wins, b, a);
  const bool may_be_nan = is_float(b.dtype) && (b_node->op != Op::constant || std::isnan(b_node->value));
  if (!may_be_nan) return chosen;
  return reinterpret(bits_of(chosen) | bits_of(magnitude(select(a_wins, a, b))), a.dtype);
}

/// The bits of a quotient that multiply either half of a float's digits with no rounding.
int quotient_bits(DType dtype) { return (fraction_bits(dtype) - 1) / 2; }

/// `rest` modulo `divisor`, exactly, where neither is negative and the quotient has at most those bits.
Value short_remainder(const Value& rest, const Value& divisor) {
  const uint64_t low_half = (uint64_t{1} << ((fraction_bits(rest.dtype) + 2) / 2)) - 1;
  const Value high = reinterpret(bits_of(divisor) ^ (bits_of(divisor) & low_half), rest.dtype);
  const Value quotient = trunc(rest / divisor);  // Rounding may make it one too large.
  const Value left = (rest - (quotient * high)) - (quotient * (divisor - high));
  return select(rest < divisor, rest, select(left < 0, left + divisor, left));
}

/// Long division, in digits of `quotient_bits`. It scales the divisor up until one such digit would do, and
/// then takes a remainder at each scale on the way back down.
Value float_remainder(const Value& a, const Value& b) {
  const Number radix = std::ldexp(1.0, quotient_bits(a.dtype));
  const int most_digits =
      ((a.dtype == f32 ? 277 : 2098) / quotient_bits(a.dtype)) + 1;  // The span of exponents.
  const Value divisor = magnitude(b);
  const auto is_long = [&](const Value& rest, const Value& by) {
    return (by < rest * (1 / radix)) & (0 < by) & (rest < infinity);
  };
  const auto leading_digits = [&](const Values& state) {
    const Value& whole = state[0];
    const Value largest = iterate(
        most_digits, {select(whole < 0, whole, divisor)},
        [&](const Values& by) { return is_long(whole, by[0]); },
        [&](const Values& by) { return Values{select(is_long(whole, by[0]), by[0] * radix, by[0])}; })[0];
    const auto is_scaled = [&](const Values& pair) { return divisor < pair[1]; };
    return Values{iterate(most_digits, {whole, largest}, is_scaled, [&](const Values& pair) {
      return Values{select(is_scaled(pair), short_remainder(pair[0], pair[1]), pair[0]),
                    select(is_scaled(pair), pair[1] * (1 / radix), pair[1])};
    })[0]};
  };
  // Selecting on the divisor gives the dividend as many lanes.
  const Value dividend = select(divisor < 0, divisor, magnitude(a));
  const Value shortened = iterate(
      1, {dividend}, [&](const Values& state) { return is_long(state[0], divisor); }, leading_digits)[0];
  const Value rest = short_remainder(shortened, divisor);
  return times_sign_of(select(has_sign_bit(times_sign_of(a, b)) & (0 < rest), divisor - rest, rest), b);
}

Value float_operation(Op op, const Value& a, const Value& b) {
  switch (op) {
    case Op::divide: return a / b;
    case Op::modulo: return float_remainder(a, b);
    case Op::negate: return negated(a);
    case Op::abs: return magnitude(a);
    case Op::floor: return floor(a);
    case Op::ceil: return ceil(a);
    case Op::trunc: return trunc(a);
    case Op::round: return round(a);
    case Op::sqrt: return sqrt(a);
    case Op::rsqrt: return 1 / sqrt(a);
    case Op::exp: return exp(a);
    case Op::expm1: return expm1(a);
    case Op::log: return log(a);
    case Op::log1p: return log1p(a);
    case Op::tanh: return tanh(a);
    case Op::sigmoid: return sigmoid(a);
    case Op::erf: return erf(a);
    case Op::sin: return sin(a);
    case Op::cos: return cos(a);
    case Op::tan: return tan(a);
    case Op::asin: return asin(a);
    case Op::acos: return acos(a);
    case Op::atan: return atan(a);
    case Op::sinh: return sinh(a);
    case Op::cosh: return cosh(a);
    case Op::asinh: return asinh(a);
    case Op::acosh: return acosh(a);
    case Op::atanh: return atanh(a);
    case Op::atan2: return atan2(a, b);
    case Op::pow: return pow(a, b);
    default: throw InternalError(formatted("`{}` of floats", traits(op).name));
  }
}

Value integer_abs(const Value& a) { return is_signed_integer(a.dtype) ? select(a < 0, 0 - a, a) : a; }

/// The machine traps on a divisor of 0, and on MIN / -1, even in a lane whose result is thrown away.
Value floor_quotient(const Value& a, const Value& b) {
  if (!is_signed_integer(a.dtype)) return select(b == 0, 0, a / select(b == 0, 1, b));
  const Value would_trap = (b == 0) | (b == -1);
  const Value divisor = select(would_trap, 1, b);
  const Value truncated = a / divisor;
  const Value rest = a - (truncated * divisor);
  return select(would_trap, a * b, select((rest != 0) & ((rest ^ divisor) < 0), truncated - 1, truncated));
}

Value floor_remainder(const Value& a, const Value& b) {
  return select(b == 0, 0, a - (floor_quotient(a, b) * b));
}

Value greatest_common_divisor(const Value& a, const Value& b) {
  const int limit = (12 * size_of(a.dtype)) + 2;  // Euclid takes at most 1.45 steps a bit.
  const Values result = iterate(
      limit, {bits_of(integer_abs(a)), bits_of(integer_abs(b))},
      [](const Values& pair) { return pair[1] != 0; },
      [](const Values& pair) {
        return Values{select(pair[1] == 0, pair[0], pair[1]), floor_remainder(pair[0], pair[1])};
      });
  return reinterpret(result[0], a.dtype);
}

Value integer_power(const Value& base, const Value& exponent) {
  const auto step = [](const Values& state) {
    const auto& [product, square, rest] = std::tie(state[0], state[1], state[2]);
    return Values{select((rest & 1) == 0, product, product * square), square * square, rest >> 1};
  };
  const Value power = iterate(
      8 * size_of(base.dtype), {base.constant(1), base, bits_of(integer_abs(exponent))},
      [](const Values& state) { return state[2] != 0; }, step)[0];
  return is_signed_integer(base.dtype) ? select((exponent < 0) & (integer_abs(base) != 1), 0, power) : power;
}

Value integer_operation(Op op, const Value& a, const Value& b) {
  const int bits = 8 * size_of(a.dtype);
  switch (op) {
    case Op::divide: return floor_quotient(a, b);
    case Op::modulo: return floor_remainder(a, b);
    case Op::gcd: return greatest_common_divisor(a, b);
    case Op::pow: return integer_power(a, b);
    case Op::negate: return 0 - a;
    case Op::abs: return integer_abs(a);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return select(bits_of(b) < bits, a << b, 0);
    case Op::shift_right:
      return select(bits_of(b) < bits, a >> b, is_signed_integer(a.dtype) ? a >> (bits - 1) : 0);
    default: throw InternalError(formatted("`{}` of integers", traits(op).name));
  }
}

/// Whether `x` to a constant power takes only a few products, and is as exact as `pow` is.
bool is_small_power(const Value& x, const Expr& exponent) {
  constexpr int highest = 16;  // Four squarings. Their errors in f64 stay far below f32's last place.
  return x.dtype == f32 && exponent->op == Op::constant && exponent->value != 0 &&
         std::abs(exponent->value) <= highest && exponent->value == std::trunc(exponent->value);
}

Value small_power(const Value& x, int exponent) {
  Value square = raw_cast(x, f64);
  Value product = square.constant(1);
  for (int rest = std::abs(exponent); rest > 0; rest /= 2, square = square * square) {
    if (rest % 2 == 1) product = product * square;
  }
  return raw_cast(exponent < 0 ? 1 / product : product, f32);
}

Value operation(const Expr& node, const Value& a, const Value& b) {
  if (node->op == Op::pow && is_small_power(a, node->operands[1])) {
    return small_power(a, static_cast<int>(node->operands[1]->value));
  }
  const auto less = [](const Value& x, const Value& y) { return x.dtype == boolean ? ~x & y : x < y; };
  switch (node->op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::min: return extreme(less(b, a), less(a, b), a, b, node->operands[1]);
    case Op::max: return extreme(less(a, b), less(b, a), a, b, node->operands[1]);
    case Op::less: return less(a, b);
    case Op::less_equal: return less(a, b) | (a == b);  // Halide's own is true of a NaN on x86.
    case Op::equal: return a == b;
    default: return is_float(a.dtype) ? float_operation(node->op, a, b) : integer_operation(node->op, a, b);
  }
}

/// A product of words, in one lane. A GPU has no shorter integers to take them apart into.
Value in_parts(Op op, const Value& a, const Value& b) {
  const auto part = [](const Value& word, int first, int bits) {
    return word << (32 - first - bits) >> (32 - bits);
  };
  if (op == Op::widen_pair) {
    return (part(raw_cast(a, i32), 0, 8) & 0xffff) | (part(raw_cast(a, i32), 8, 8) << 16);
  }
  const int bits = op == Op::dot ? 16 : 8;
  Value sum = a.constant(0);
  for (int first = 0; first < 32; first += bits) {
    sum = sum + ((op == Op::dot ? part(a, first, bits) : (a >> first) & 255) * part(b, first, bits));
  }
  return sum;
}

}  // namespace

Value emit_operation(const Expr& node, const Values& operands) {
  const DType dtype = node->operands[0].dtype();
  if (node->op == Op::select) return select(operands[0], operands[1], operands[2]);
  if (node->op == Op::multiply_add) return multiply_add(operands[0], operands[1], operands[2]);
  if (node->op == Op::look_up) return look_up(*node->table, operands[0]);
  if (node->op == Op::cast) return convert_value(operands[0], dtype, node.dtype());
  if (node->op == Op::bitcast) return reinterpret(operands[0], value_dtype(node.dtype()));
  if ((node->op == Op::dot || node->op == Op::dot_bytes || node->op == Op::widen_pair) &&
      std::ranges::max(operands, {}, &Value::lanes).lanes == 1) {
    return in_parts(node->op, operands[0], operands[operands.size() > 1 ? 1 : 0]);
  }
  if (node->op == Op::dot) return dot(operands[0], operands[1]);
  if (node->op == Op::dot_bytes) return dot_bytes(operands[0], operands[1]);
  if (node->op == Op::add_dot_bytes) return add_dot_bytes(operands[0], operands[1], operands[2]);
  if (node->op == Op::add_byte_pairs) return add_byte_pairs(operands[0], operands[1], operands[2]);
  if (node->op == Op::widen_pair) return widen_pair(operands[0]);
  const auto widened = [&](const Value& x) { return convert_value(x, dtype, arithmetic_dtype(dtype)); };
  const Value a = widened(operands[0]);
  const Value result = operation(node, a, operands.size() > 1 ? widened(operands[1]) : a);
  return convert_value(result, arithmetic_dtype(node.dtype()), node.dtype());
}

}  // namespace opsmith::detail
