#pragma once

#include <initializer_list>

#include "opsmith/base/dim.h"
#include "opsmith/base/dtype.h"
#include "opsmith/base/error.h"

namespace opsmith {

/// The sizes of a tensor's axes, outermost first. Elements lie in row-major order.
class Shape : public std::vector<Dim> {
 public:
  Shape() = default;
  Shape(std::initializer_list<Dim> dims) : std::vector<Dim>(dims) {}
  Shape(std::vector<Dim> dims) : std::vector<Dim>(std::move(dims)) {}
  template <std::integral T>
  Shape(const std::vector<T>& sizes) : std::vector<Dim>(sizes.begin(), sizes.end()) {}

  /// An axis, which counts from the end if it is negative, and the line that asks for it.
  struct Position {
    template <std::integral T>
    Position(T axis, Location caller = {}) : axis(static_cast<int64_t>(axis)), caller(caller) {}
    int64_t axis;
    Location caller;
  };
  const Dim& operator[](const Position& position) const { return data()[checked(position)]; }
  Dim& operator[](const Position& position) { return data()[checked(position)]; }

  int rank() const { return static_cast<int>(size()); }
  Dim element_count() const;
  bool is_constant() const;
  std::vector<int64_t> evaluate(const Sizes& sizes = {}) const;

 private:
  size_t checked(const Position& position) const;
};

/// "[3, n]"
std::string to_string(const Shape& shape);
/// "f32[3, n]"
std::string to_string(DType dtype, const Shape& shape);

}  // namespace opsmith
