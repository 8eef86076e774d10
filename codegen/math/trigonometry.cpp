// The trigonometric functions and their inverses. sin, cos and tan are worked in f64 for both widths, since
// taking whole quarter turns out of an angle needs the room.

#include <cmath>
#include <numbers>

#include "opsmith/codegen/math/floats.h"
#include "opsmith/codegen/math/vector_math.h"

namespace opsmith::detail {
namespace {

constexpr Number quarter_turn = std::numbers::pi_v<Number> / 2;

/// An angle as `quarters * pi/2 + rest`, with `rest` at most pi/4. Only the low two bits of `quarters` count.
struct Angle {
  Value quarters;
  Value rest;
};

/// For `x` below 2^20, where a count of quarters times a 33-bit piece of pi/2 is exact.
Angle reduce_small(const Value& x) {
  const Value biased = (x * (1 / quarter_turn)) + rounding_bias(f64);
  const Value n = biased - rounding_bias(f64);
  return {bits_of(biased),
          ((x - (n * 0x1.921fb54400000p+0)) - (n * 0x1.0b4611a600000p-34)) - (n * 0x1.3198a2e037073p-69)};
}

/// Payne and Hanek's method. In the product of `x` and 2/pi, the leading bits of 2/pi give only whole turns,
/// and those far down give nothing that an f64 holds. So 192 of them do, picked by the exponent.
Angle reduce_large(const Value& x) {
  // The bits of 2/pi, after two words of the zeros before its binary point.
  static const std::vector<uint32_t> two_over_pi = {
      0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
      0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
      0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
      0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
      0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab};
  constexpr uint64_t low_word = 0xffffffff;
  constexpr uint64_t smallest_exponent = 1013;  // Its window starts at the table's first bit.
  const Value exponent = bits_of(x) >> 52;
  const Value first_bit = select(exponent < smallest_exponent, 0, exponent - smallest_exponent);
  Values words;
  for (int i = 0; i <= 6; ++i) words.push_back(raw_cast(look_up(two_over_pi, (first_bit >> 5) + i), u64));
  const auto window = [&](int i) { return (((words[i] << 32) | words[i + 1]) << (first_bit & 31)) >> 32; };

  // Long multiplication by the significand, in 32-bit digits, the most significant at index 0.
  const Value significand = (bits_of(x) & ((uint64_t{1} << 52) - 1)) | (uint64_t{1} << 52);
  Values digits(6, 0);
  Value carry = significand.constant(0);
  for (int i = 5; i >= 0; --i) {
    const Value low = (window(i) * (significand & low_word)) + (carry & low_word);
    digits[i] = low & low_word;
    carry = (low >> 32) + (carry >> 32) + (window(i) * (significand >> 32));
  }
  // Two bits of quarters lead. The rest, read as signed, is the distance to the nearest one.
  const Value top = (digits[0] << 32) | digits[1];
  const Value next = (digits[2] << 32) | digits[3];
  const Value high = raw_cast(reinterpret((top << 2) | (next >> 62), i64), f64);
  const Value low = raw_cast(reinterpret(next << 2, i64), f64);
  // `low` was read as signed too, which borrowed its top bit from `high`.
  const Value borrowed = raw_cast(reinterpret((next >> 61) & 1, i64), f64);
  return {(top + (uint64_t{1} << 61)) >> 62,
          ((high + borrowed) + (low * 0x1p-64)) * (quarter_turn * 0x1p-64L)};
}

/// The sine and cosine of what is left of an angle.
std::pair<Value, Value> sine_and_cosine(const Angle& angle, DType result) {
  const Value& r = angle.rest;
  const Value square = r * r;
  const auto sine_bend = [](Number s) { return ((std::sin(std::sqrt(s)) / std::sqrt(s)) - 1) / s; };
  const auto cosine_bend = [](Number s) { return -2 * std::pow(std::sin(std::sqrt(s) / 2), 2) / s; };
  const int degree = result == f32 ? 3 : 6;
  const Value sine = r + ((r * square) * approximate(square, {sine_bend, 0, 0.62L, degree}));
  const Value cosine = 1 + (square * approximate(square, {cosine_bend, 0, 0.62L, degree}));
  return {sine, cosine};
}

Value sine_of(const Angle& angle, int extra_quarters, DType result) {
  const auto [sine, cosine] = sine_and_cosine(angle, result);
  const Value quarters = angle.quarters + extra_quarters;
  return times_sign_of(select((quarters & 1) == 0, sine, cosine), reinterpret(quarters << 62, f64));
}

Value tangent_of(const Angle& angle, DType result) {
  const auto [sine, cosine] = sine_and_cosine(angle, result);
  const Value is_even = (angle.quarters & 1) == 0;
  return select(is_even, sine, negated(cosine)) / select(is_even, cosine, sine);
}

/// `function` of the angle `|x|`.
Value of_magnitude(const Value& x, const std::function<Value(const Angle&)>& function) {
  const Value size = raw_cast(magnitude(x), f64);
  const auto large = [&] { return function(reduce_large(size)); };
  const Value result = select_rarely(size > 0x1p20, large, function(reduce_small(size)));
  return select(is_finite(x), raw_cast(result, x.dtype), not_a_number);
}

/// `quarters * pi/2 - angle`, without the error of rounding pi.
Value from_quarters(int quarters, const Value& angle) {
  const Number high = convert(quarters * quarter_turn, angle.dtype);
  return high - (angle - ((quarters * quarter_turn) - high));
}

/// For `t` in [0, 1].
Value small_arctangent(const Value& t) {
  const auto bend = [](Number s) { return ((std::atan(std::sqrt(s)) / std::sqrt(s)) - 1) / s; };
  const Value square = t * t;
  return t + ((t * square) *
              approximate(square, {bend, 0, 1, t.dtype == f32 ? 7 : 19, [](Number s) { return s; }}));
}

/// The arcsine of `|x|` up to a half. Beyond that, where it grows steep, half the arccosine.
Value folded_arcsine(const Value& x) {
  const Value size = select(magnitude(x) < 1, magnitude(x), 1);
  const Value square = select(size > 0.5, (1 - size) * 0.5, size * size);
  const Value t = select(size > 0.5, sqrt(square), size);
  const auto bend = [](Number s) { return ((std::asin(std::sqrt(s)) / std::sqrt(s)) - 1) / s; };
  return t + ((t * square) *
              approximate(square, {bend, 0, 0.25L, x.dtype == f32 ? 4 : 12, [](Number s) { return s; }}));
}

Value within_one(const Value& x, const Value& result) {
  return select(magnitude(x) > 1, not_a_number, or_nan(x, result));
}

}  // namespace

Value sin(const Value& x) {
  return times_sign_of(of_magnitude(x, [&](const Angle& angle) { return sine_of(angle, 0, x.dtype); }), x);
}

Value cos(const Value& x) {
  return of_magnitude(x, [&](const Angle& angle) { return sine_of(angle, 1, x.dtype); });
}

Value tan(const Value& x) {
  return times_sign_of(of_magnitude(x, [&](const Angle& angle) { return tangent_of(angle, x.dtype); }), x);
}

Value asin(const Value& x) {
  const Value folded = folded_arcsine(x);
  return within_one(x,
                    times_sign_of(select(magnitude(x) > 0.5, from_quarters(1, folded + folded), folded), x));
}

Value acos(const Value& x) {
  const Value folded = folded_arcsine(x);
  const Value steep = select(x < 0, from_quarters(2, folded + folded), folded + folded);
  return within_one(x, select(magnitude(x) > 0.5, steep, from_quarters(1, times_sign_of(folded, x))));
}

Value atan(const Value& x) { return atan2(x, x.constant(1)); }

Value atan2(const Value& y, const Value& x) {
  const Value is_steep = magnitude(y) > magnitude(x);
  const Value ratio =
      select(is_steep, magnitude(x), magnitude(y)) / select(is_steep, magnitude(y), magnitude(x));
  // Two zeros lie along the axis, and two infinities on the diagonal.
  const Value flat = small_arctangent(select(is_nan(ratio), select(y == 0, y.constant(0), 1), ratio));
  const Value angle = select(is_steep, from_quarters(1, times_sign_of(flat, x)),
                             select(has_sign_bit(x), from_quarters(2, flat), flat));
  return or_nan(x, or_nan(y, times_sign_of(angle, y)));
}

}  // namespace opsmith::detail
