#include "opsmith/compiler/verify/finite_differences.h"

#include <cmath>

#include "opsmith/base/text.h"
#include "opsmith/compiler/session/samples.h"
#include "opsmith/dsl/storage.h"

namespace opsmith::detail {
namespace {

constexpr Number difference_step = 0x1p-20;  // A central difference is then good to about 1e-9.
constexpr Number slope_tolerance = 1e-5;

/// And the sum of the terms' magnitudes.
std::pair<Number, Number> inner_product(const Array& a, const Array& b) {
  std::pair<Number, Number> totals;
  for (int64_t i = 0; i < a.size(); ++i) {
    totals.first += a.get(i) * b.get(i);
    totals.second += std::abs(a.get(i) * b.get(i));
  }
  return totals;
}

}  // namespace

SlopeVerdict compare_with_slopes(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients,
                                 const std::vector<Feed>& feeds, const Sizes& sizes,
                                 std::mt19937_64& random) {
  const size_t input_count = feeds.size() - outputs.size();
  // Each inner product needs its two sides stored alike.
  std::vector<Tensor> values;
  std::vector<Tensor> slopes;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const Tensor& fed = feeds[i].placeholder;
    const auto like_it = [&](const Tensor& x) { return with_format(x, fed.format(), fed.ori_format()); };
    if (i >= input_count) {
      values.push_back(like_it(outputs[i - input_count]));
    } else if (is_float(fed.dtype())) {
      slopes.push_back(like_it(gradients[slopes.size()]));
    }
  }
  const std::vector<Array> derived = interpret(slopes, feeds, sizes);
  auto gradient = derived.begin();
  for (size_t input = 0; input < input_count; ++input) {
    const Array& x = feeds[input].array;
    if (!is_float(x.dtype())) continue;
    const Array direction = random_array(x.dtype(), x.shape(), -1, 1, random);
    Number slope = 0;
    Number rounding = 0;
    for (const Number step : {difference_step, -difference_step}) {
      std::vector<Feed> moved = feeds;
      moved[input].array = x.clone();
      for (int64_t i = 0; i < x.size(); ++i) moved[input].array.set(i, x.get(i) + (step * direction.get(i)));
      const std::vector<Array> results = interpret(values, moved, sizes);
      for (size_t i = 0; i < results.size(); ++i) {
        const auto [total, magnitude] = inner_product(results[i], feeds[input_count + i].array);
        slope += total / (2 * step);
        rounding += magnitude * 0x1p-48 / difference_step;
      }
    }
    if (!std::isfinite(slope)) return {};
    const auto [claimed, magnitude] = inner_product(*gradient++, direction);
    if (std::abs(claimed - slope) <= (slope_tolerance * magnitude) + rounding) continue;
    return {
        true,
        formatted("the gradient of `{}` ({}) gives the slope {:.9g}, expected {:.9g} from finite differences",
                  feeds[input].placeholder.name(), x, claimed, slope)};
  }
  return {true};
}

}  // namespace opsmith::detail
