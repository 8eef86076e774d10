// exp, log, and the functions that are made of them.

#include <cmath>
#include <numbers>
#include <optional>

#include "opsmith/codegen/math/conversions.h"
#include "opsmith/codegen/math/floats.h"
#include "opsmith/codegen/math/vector_math.h"

namespace opsmith::detail {
namespace {

constexpr Number ln2 = std::numbers::ln2_v<Number>;
constexpr Number sqrt2 = std::numbers::sqrt2_v<Number>;

template <class T>
T by_width(const Value& x, T for_f32, T for_f64) {
  return x.dtype == f32 ? for_f32 : for_f64;
}

/// ln 2 in two parts. The first is short enough that any exponent times it is exact.
Number ln2_high(const Value& x) { return by_width(x, 0x1.62e4p-1L, 0x1.62e42feep-1L); }
Number ln2_low(const Value& x) { return by_width(x, ln2 - 0x1.62e4p-1L, 0x1.a39ef35793c76p-33L); }

/// `x` as `n ln 2 + r`, where `r` is at most half of ln 2.
struct Reduced {
  Value n;         // A whole number.
  Value exponent;  // `n` as an integer, shifted to a float's exponent field.
  Value r;
};

Reduced reduce_by_ln2(const Value& x) {
  const Value biased = multiply_add(x, 1 / ln2, rounding_bias(x.dtype));
  const Value n = biased - rounding_bias(x.dtype);
  return {n, bits_of(biased) << fraction_bits(x.dtype), multiply_add(n, -ln2_high(x), x) - (n * ln2_low(x))};
}

/// (e^r - 1 - r) / r^2
Value exp_curvature(const Value& r) {
  const auto curvature = [](Number t) { return (std::expm1(t) - t) / (t * t); };
  return approximate(r, {curvature, -0.35L, 0.35L, by_width(r, 4, 10), [](Number t) { return t; }});
}

Value exp_near_zero(const Value& r) { return multiply_add(multiply_add(exp_curvature(r), r, 1), r, 1); }

Value scaled(const Value& x, const Value& exponent) { return reinterpret(bits_of(x) + exponent, x.dtype); }

/// `scaled`, for the reduction of an `x` that may be very negative. In f32, a subnormal result becomes 0.
Value scaled_or_tiny(const Value& fraction, const Value& exponent, const Value& x) {
  if (x.dtype == f32) return select(x > -0x1.5d58ap6, scaled(fraction, exponent), 0);
  const Value tiny = scaled(fraction, exponent + (uint64_t{128} << 52)) * 0x1p-128;
  return select(x > -746, select(x < -700, tiny, scaled(fraction, exponent)), 0);
}

/// e^(x + tail), for an `x` that does not overflow.
Value exp_in_range(const Value& x, const std::optional<Value>& tail = std::nullopt) {
  const auto [n, exponent, r] = reduce_by_ln2(x);
  return scaled_or_tiny(exp_near_zero(tail ? r + *tail : r), exponent, x);
}

/// The first float whose exponential overflows.
Number exp_limit(const Value& x) { return by_width(x, 0x1.62e430p6L, 0x1.62e42fefa39f0p9L); }

/// For `x` in [-60, 60].
Value expm1_in_range(const Value& x) {
  const auto [n, exponent, r] = reduce_by_ln2(x);
  const Value power = scaled(x.constant(1), exponent);
  return (power * (r + ((r * r) * exp_curvature(r)))) + (power - 1);
}

/// A positive, finite `x` as `2^n (1 + f)`, where `1 + f` lies between the square roots of 1/2 and 2.
struct Split {
  Value n;
  Value f;
};

Split split_exponent(const Value& x) {
  const int fraction = fraction_bits(x.dtype);
  const Value is_subnormal = x < std::ldexp(1.0L, 1 - max_exponent(x.dtype));
  const Value normal = select(is_subnormal, x * 0x1p64, x);
  const uint64_t lower_end = to_bits(convert(sqrt2 / 2, x.dtype), x.dtype);
  const Value shifted = bits_of(normal) + (to_bits(1, x.dtype) - lower_end);
  const Value biased = reinterpret((shifted >> fraction) | to_bits(rounding_bias(x.dtype), x.dtype), x.dtype);
  const Number bias = rounding_bias(x.dtype) + max_exponent(x.dtype);
  const Value mantissa = reinterpret((shifted & ((uint64_t{1} << fraction) - 1)) + lower_end, x.dtype);
  return {biased - select(is_subnormal, x.constant(bias + 64), bias), mantissa - 1};
}

Value log_in_range(const Value& x) {
  const auto [n, f] = split_exponent(x);
  const auto curvature = [](Number t) { return (std::log1p(t) - t) / (t * t); };
  const Value rest = (f * f) * approximate(f, {curvature, (sqrt2 / 2) - 1, sqrt2 - 1, by_width(x, 7, 20),
                                               [](Number t) { return t; }});
  return multiply_add(n, ln2_high(x), f + multiply_add(n, ln2_low(x), rest));
}

/// `ordinary`, unless the logarithm of `x` is a special value.
Value with_log_specials(const Value& x, const Value& ordinary) {
  return select(x > 0, select(x < infinity, ordinary, x),
                select(x == 0, x.constant(-infinity), not_a_number));
}

/// A number held as the sum of two f64s.
struct Double {
  Value high;
  Value low;
};

/// Exact if `a` is 0 or not smaller than `b`.
Double exact_sum(const Value& a, const Value& b) {
  const Value sum = a + b;
  return {sum, b - (sum - a)};
}

/// To about 100 bits, from products of halves: the target may have no FMA.
Double long_product(const Value& a, const Value& b) {
  const auto upper_half = [](const Value& x) { return reinterpret(bits_of(x) & (~uint64_t{0} << 27), f64); };
  const Value a_high = upper_half(a);
  const Value b_high = upper_half(b);
  const Value product = a * b;
  const Value error = ((a_high * b_high) - product) + (a_high * (b - b_high)) + ((a - a_high) * b_high);
  return {product, error + ((a - a_high) * (b - b_high))};
}

/// log(1 + f) is 2s + 2s^3/3 + …, with s = f / (2 + f). The first two terms are taken in double length.
Double long_log(const Value& x) {
  const auto [n, f] = split_exponent(x);
  const Double divisor = exact_sum(x.constant(2), f);
  const Value s = f / divisor.high;
  const Double back = long_product(s, divisor.high);
  const Value s_low = (((f - back.high) - back.low) - (s * divisor.low)) / divisor.high;
  const Double square = long_product(s, s);
  const Double cube = long_product(square.high, s);
  constexpr double two_thirds = 2.0 / 3;
  const Double second = long_product(cube.high, x.constant(two_thirds));
  Value series = x.constant(2.0L / 25);
  for (int odd = 23; odd >= 5; odd -= 2) series = multiply_add(series, square.high, 2.0L / odd);
  const Value small = (cube.high * ((square.high * series) + ((2.0L / 3) - two_thirds))) + second.low +
                      ((cube.low + (square.low * s)) * two_thirds) + ((2 + (2 * square.high)) * s_low);
  const Double inner = exact_sum(2 * s, second.high);
  const Double outer = exact_sum(n * ln2_high(x), inner.high);
  return exact_sum(outer.high, outer.low + inner.low + small + (n * ln2_low(x)));
}

/// For a positive, finite `x` and a finite `y`.
Value pow_in_range(const Value& x, const Value& y) {
  if (x.dtype == f32) {
    const Value exponent = raw_cast(y, f64) * log_in_range(raw_cast(x, f64));
    return select(exponent < 100, convert_value(exp_in_range(exponent), f64, f32), infinity);
  }
  const Double logarithm = long_log(x);
  const Double product = long_product(y, logarithm.high);
  const Value rough = product.high;
  const Double exponent = exact_sum(rough, product.low + (y * logarithm.low));
  const Value ordinary =
      select(exponent.high < exp_limit(x), exp_in_range(exponent.high, exponent.low), infinity);
  return select(magnitude(rough) < 1000, ordinary, select(rough < 0, x.constant(0), infinity));
}

}  // namespace

Value exp(const Value& x) { return select(x < exp_limit(x), exp_in_range(x), x + infinity); }

Value expm1(const Value& x) {
  // Outside [-40, 40], either the exponential or the 1 is lost in the other.
  const auto [n, exponent, r] = reduce_by_ln2(x);
  const Value large = select(x < exp_limit(x), scaled(exp_near_zero(r), exponent), x + infinity);
  return select(x < 40, select(x < -40, -1, select(x == 0, x, expm1_in_range(x))), large);
}

Value log(const Value& x) { return with_log_specials(x, log_in_range(x)); }

Value log1p(const Value& x) {
  const Value sum = 1 + x;
  const Value lost = (x - (sum - 1)) / sum;  // What rounding the sum cost, to first order.
  return select(x == 0, x, with_log_specials(sum, log_in_range(sum) + lost));
}

// There is a division anyway, so e^2r is taken as the ratio (c + r) / (c - r), where c is r / tanh(r). With
// e^2x as s times that, (e^2x - 1) / (e^2x + 1) comes out as below, and nothing in it cancels.
Value tanh(const Value& x) {
  const Number saturated = by_width(x, 10, 20);
  const Value size = select(magnitude(x) < saturated, magnitude(x), saturated);
  const Number bias = rounding_bias(x.dtype) + max_exponent(x.dtype);
  const Value biased = multiply_add(size, 2 / ln2, bias);
  const Value s = reinterpret(bits_of(biased) << fraction_bits(x.dtype), x.dtype);
  const Value r = multiply_add(biased - bias, -ln2 / 2, size);
  const auto bend = [](Number square) {
    return ((std::sqrt(square) / std::tanh(std::sqrt(square))) - 1) / square;
  };
  const Value square = r * r;
  const Value c = multiply_add(
      approximate(square, {bend, 0, 0.0305L, by_width(x, 1, 4), [](Number t) { return t; }}), square, 1);
  const Value less = s - 1;
  const Value more = s + 1;
  const Value ratio = multiply_add(less, c, more * r) / multiply_add(more, c, less * r);
  return times_sign_of(select(ratio < magnitude(x), ratio, magnitude(x)), x);  // This min brings a NaN back.
}

// The same ratio serves here, and its c needs half the terms that e^r would.
Value sigmoid(const Value& x) {
  const Value negative = reinterpret(bits_of(x) | sign_bit(x.dtype), x.dtype);
  const Number lowest = by_width(x, -88, -800);  // In f32, 2^n then has no bit set.
  const Value falling = select(negative > lowest, negative, lowest);
  const auto [n, exponent, r] = reduce_by_ln2(falling);
  const auto even_part = [](Number square) { return std::sqrt(square) / std::tanh(std::sqrt(square) / 2); };
  const Value c = approximate(r * r, {even_part, 0, 0.1225L, by_width(x, 2, 5)});
  const Value small =
      x.dtype == f32 ? (c + r) * scaled(x.constant(1), exponent) : scaled_or_tiny(c + r, exponent, falling);
  const Value large = c - r;
  const Value ratio = select(has_sign_bit(x), small, large) / (small + large);
  return select(ratio > negative, ratio, negative);  // This max brings a NaN back.
}

Value erf(const Value& x) {
  // Past `end`, erf rounds to 1. A NaN also becomes `end` here, and returns by way of `inner`.
  const Number end = by_width(x, 4.0L, 6.0L);
  const Value size = magnitude(x);
  const Value bounded = select(size < end, size, end);
  const auto slope = [](Number square) { return std::erf(std::sqrt(square)) / std::sqrt(square); };
  const Value inner = x * approximate(bounded * bounded, {slope, 0, 1, by_width(x, 5, 12)});

  // From 1 on, the fourth root of 1 - erf is flat enough for a polynomial, which saves an exponential.
  static constexpr Number centre = 1.5L;
  static constexpr auto root = [](Number t) { return std::sqrt(std::sqrt(std::erfc(t + centre))); };
  const auto weight = [](Number t) { return std::pow(root(t), 3); };
  const Value fourth_root =
      approximate(bounded - centre, {root, 1 - centre, end - centre, by_width(x, 7, 20), weight});
  const Value square_root = fourth_root * fourth_root;
  return select(size > 1, times_sign_of(multiply_add(negated(square_root), square_root, 1), x), inner);
}

Value pow(const Value& x, const Value& y) {
  const Value size = magnitude(x);
  const Value is_ordinary = (size > 0) & (size < infinity) & is_finite(y);
  const Value limit = select((size > 1) ^ (y < 0), x.constant(infinity), 0);
  const Value unsigned_result = select(size == 1, 1, select(is_ordinary, pow_in_range(size, y), limit));
  const Value is_whole = trunc(y) == y;
  const Value is_odd = is_whole & (trunc(y * 0.5) != y * 0.5);
  const Value is_undefined = is_nan(x) | is_nan(y) | ((x < 0) & is_finite(x) & ~is_whole);
  const Value result =
      select(is_undefined, not_a_number, select(is_odd, times_sign_of(unsigned_result, x), unsigned_result));
  return select((y == 0) | (x == 1), 1, result);
}

}  // namespace opsmith::detail
