#include "opsmith/base/shape.h"

#include <algorithm>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith {

size_t Shape::checked(const Position& position) const {
  const auto [axis, caller] = position;
  if (axis < -rank() || axis >= rank()) {
    detail::fail_at(caller, "shape {}: got axis {}, expected one in [{}, {})", *this, axis, -rank(), rank());
  }
  return axis < 0 ? axis + rank() : axis;
}

Dim Shape::element_count() const { return detail::product_of(*this); }

bool Shape::is_constant() const { return std::ranges::all_of(*this, &Dim::is_constant); }

std::vector<int64_t> Shape::evaluate(const Sizes& sizes) const {
  std::vector<int64_t> values(size());
  std::ranges::transform(*this, values.begin(), [&](const Dim& dim) { return dim.evaluate(sizes); });
  return values;
}

std::string to_string(const Shape& shape) { return "[" + detail::joined(shape) + "]"; }

std::string to_string(DType dtype, const Shape& shape) { return to_string(dtype) + to_string(shape); }

}  // namespace opsmith
