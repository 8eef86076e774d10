#include "opsmith/codegen/floats.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace opsmith::detail {
namespace {

/// The coefficients, lowest power first.
std::vector<Number> fit(Number (*function)(Number), Number low, Number high, int degree) {
  constexpr int samples = 64;
  const Number middle = (low + high) / 2;
  const Number radius = (high - low) / 2;
  std::vector<Number> series(degree + 1);
  for (int sample = 0; sample < samples; ++sample) {
    const Number t = std::cos(std::numbers::pi_v<Number> * (sample + 0.5L) / samples);
    const Number y = function(middle + (radius * t)) * 2 / samples;
    Number before = t;
    Number chebyshev = 1;
    for (Number& weight : series) {
      weight += y * chebyshev;
      before = std::exchange(chebyshev, (2 * t * chebyshev) - before);
    }
  }
  series[0] /= 2;

  // The same recurrence, T[k+1] = 2t T[k] - T[k-1], on polynomials in x, where t = (x - middle) / radius.
  std::vector<Number> result(degree + 1);
  std::vector<Number> before(degree + 2);
  std::vector<Number> chebyshev(degree + 2);
  before[0] = -middle / radius;
  before[1] = 1 / radius;
  chebyshev[0] = 1;
  for (const Number weight : series) {
    for (int power = 0; power <= degree; ++power) {
      result[power] += weight * chebyshev[power];
      const Number times_x = power > 0 ? chebyshev[power - 1] : 0;
      before[power] = (2 * (times_x - (middle * chebyshev[power])) / radius) - before[power];
    }
    std::swap(before, chebyshev);
  }
  return result;
}

}  // namespace

Value approximate(const Value& x, Number (*function)(Number), Number low, Number high, int degree) {
  const std::vector<Number> coefficients = fit(function, low, high, degree);
  Value result = x.constant(coefficients.back());
  for (int power = degree; power-- > 0;) result = multiply_add(result, x, coefficients[power]);
  return result;
}

}  // namespace opsmith::detail
