#include "opsmith/compiler/verify/comparing.h"

#include <cmath>

#include "opsmith/base/shape.h"
#include "opsmith/base/text.h"
#include "opsmith/dsl/attribute.h"

namespace opsmith::detail {

Number allowance_for(const Array& array) {
  Number largest = 0;
  for (int64_t i = 0; is_float(array.dtype()) && i < array.size(); ++i) {
    if (std::isfinite(array.get(i))) largest = std::max(largest, std::abs(array.get(i)));
  }
  return largest * (array.dtype() == f64   ? 1e-10
                    : array.dtype() == f32 ? 2e-4
                    : array.dtype() == f16 ? 4e-3
                                           : 3e-2);
}

std::string indices_of(int64_t position, const Array& array) {
  std::vector<int64_t> indices = array.shape();
  for (size_t axis = indices.size(); axis-- > 0; position /= array.shape()[axis]) {
    indices[axis] = position % indices[axis];
  }
  return "[" + joined(indices) + "]";
}

std::optional<std::string> worst_difference(const Array& got, const Array& expected,
                                            std::optional<double> rtol, std::optional<double> atol) {
  if (got.shape() != expected.shape()) return formatted("got {}, expected {}", got, expected);
  // The narrower of the two has the coarser rounding.
  const Number absolute =
      rtol || atol ? atol.value_or(0)
                   : allowance_for(size_of(got.dtype()) < size_of(expected.dtype()) ? got : expected);
  int64_t count = 0;
  int64_t worst = 0;
  Number worst_excess = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const Number a = got.get(i);
    const Number b = expected.get(i);
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const Number excess = std::isfinite(a) && std::isfinite(b)
                              ? std::abs(a - b) - absolute - (rtol.value_or(0) * std::abs(b))
                              : INFINITY;
    count += excess > 0 ? 1 : 0;
    if (excess > worst_excess) std::tie(worst, worst_excess) = std::pair(i, excess);
  }
  if (count == 0) return std::nullopt;
  return formatted("{} of the {} elements of {} differ; the worst is {}: got {}, expected {}", count,
                   got.size(), got, indices_of(worst, got), Attribute(got.get(worst)),
                   Attribute(expected.get(worst)));
}

}  // namespace opsmith::detail
