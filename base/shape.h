#pragma once

#include <initializer_list>

#include "opsmith/base/dim.h"
#include "opsmith/base/dtype.h"

namespace opsmith {

/// The sizes of a tensor's axes, outermost first. Elements lie in row-major order.
class Shape : public std::vector<Dim> {
 public:
  Shape() = default;
  Shape(std::initializer_list<Dim> dims) : std::vector<Dim>(dims) {}
  Shape(std::vector<Dim> dims) : std::vector<Dim>(std::move(dims)) {}
  template <std::integral T>
  Shape(const std::vector<T>& sizes) : std::vector<Dim>(sizes.begin(), sizes.end()) {}

  int rank() const { return static_cast<int>(size()); }
  Dim element_count() const;
  bool is_constant() const;
  std::vector<int64_t> evaluate(const Sizes& sizes = {}) const;
};

/// "[3, n]"
std::string to_string(const Shape& shape);
/// "f32[3, n]"
std::string to_string(DType dtype, const Shape& shape);

}  // namespace opsmith
