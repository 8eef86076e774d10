#include "opsmith/codegen/math/floats.h"

#include <cmath>
#include <numbers>
#include <utility>
#include <valarray>

namespace opsmith::detail {
namespace {

/// Lowest power first. Polynomials that are orthogonal over the samples come from a three-term recurrence,
/// and the fit is the sum of the function's projections on them.
std::vector<Number> coefficients_of(const Fit& fit) {
  constexpr int samples = 64;
  using Vector = std::valarray<Number>;
  Vector x(samples);
  for (int i = 0; i < samples; ++i) {
    const Number t = std::cos(std::numbers::pi_v<Number> * (i + 0.5L) / samples);
    x[i] = ((fit.low + fit.high) + (t * (fit.high - fit.low))) / 2;
  }
  const Vector weights = fit.weight != nullptr ? Vector(x.apply(fit.weight)) : Vector(1, samples);
  const auto dot = [&](const Vector& a, const Vector& b) { return (weights * weights * a * b).sum(); };

  struct Basis {
    Vector values;  // At the samples.
    Vector coefficients;
  };
  Basis previous{Vector(samples), Vector(fit.degree + 1)};
  Basis current{Vector(1, samples), Vector(fit.degree + 1)};
  current.coefficients[0] = 1;
  Vector residual = x.apply(fit.function);
  Vector result(fit.degree + 1);
  Number previous_norm = 1;
  for (int power = 0; power <= fit.degree; ++power) {
    const Number norm = dot(current.values, current.values);
    const Number share = dot(residual, current.values) / norm;
    residual -= share * current.values;
    result += share * current.coefficients;
    const Number centre = dot(x * current.values, current.values) / norm;
    const Number ratio = norm / std::exchange(previous_norm, norm);
    Basis next{
        ((x - centre) * current.values) - (ratio * previous.values),
        current.coefficients.shift(-1) - (centre * current.coefficients) - (ratio * previous.coefficients)};
    previous = std::exchange(current, std::move(next));
  }
  return {std::begin(result), std::end(result)};
}

}  // namespace

Value approximate(const Value& x, const Fit& fit) {
  const std::vector<Number> coefficients = coefficients_of(fit);
  Value result = x.constant(coefficients.back());
  for (int power = fit.degree; power-- > 0;) result = multiply_add(result, x, coefficients[power]);
  return result;
}

}  // namespace opsmith::detail
