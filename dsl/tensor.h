#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "opsmith/base/layout.h"
#include "opsmith/dsl/expr.h"

namespace opsmith {

namespace detail {
struct Stage;
}
class Operand;

/// A cheap handle to one immutable stage of a formula. It holds no data.
class Tensor {
 public:
  /// The logical shape, which formulas index whatever the format.
  const Shape& shape() const;
  DType dtype() const;
  int rank() const { return shape().rank(); }
  /// How it lies in memory as a kernel's argument. A call that leaves the axes of an NCHW or NHWC tensor in
  /// their places passes that order on; only a placeholder or `with_format` has any other format but ND.
  Format format() const;
  Format ori_format() const;
  const Shape& ori_shape() const { return shape(); }
  Shape stored_shape() const;

  /// A placeholder's name, or else that of the call that made it.
  const std::string& name() const;
  /// The line that made it.
  Location location() const;
  /// Whether both are handles to the same stage. `==` compares elements.
  bool is(const Tensor& other) const { return stage_ == other.stage_; }

  /// One element, for use in a formula. A negative constant counts from the end. It is an error if a constant
  /// lies outside the axis, or if a bare `Index` or `Axis` runs past it. A computed index, and any under a
  /// `select`, is clamped to the edge instead, and an empty tensor then gives 0.
  Expr operator()(const Indices& indices, Location caller = {}) const;
  template <std::convertible_to<Index>... Each>
  Expr operator()(const Each&... indices) const {
    return (*this)(Indices{Index(indices)...}, Location::unknown());
  }

  /// These broadcast as NumPy does. Tensors must share a dtype, which has to hold any literal.
  friend Tensor operator+(const Operand& a, const Operand& b);
  friend Tensor operator-(const Operand& a, const Operand& b);
  friend Tensor operator*(const Operand& a, const Operand& b);
  friend Tensor operator/(const Operand& a, const Operand& b);
  friend Tensor operator-(const Operand& a);
  friend Tensor operator<(const Operand& a, const Operand& b);
  friend Tensor operator<=(const Operand& a, const Operand& b);
  friend Tensor operator>(const Operand& a, const Operand& b);
  friend Tensor operator>=(const Operand& a, const Operand& b);
  friend Tensor operator==(const Operand& a, const Operand& b);
  friend Tensor operator!=(const Operand& a, const Operand& b);

  explicit Tensor(std::shared_ptr<const detail::Stage> stage) : stage_(std::move(stage)) {}
  const detail::Stage* operator->() const { return stage_.get(); }

 private:
  std::shared_ptr<const detail::Stage> stage_;
};

/// A tensor or a scalar. Being built at the call, it also gives operators the caller's line.
class Operand {
 public:
  Operand(Tensor tensor, Location caller = {}) : tensor_(std::move(tensor)), location_(caller) {}
  template <std::convertible_to<Expr> Scalar>
  Operand(Scalar&& scalar, Location caller = {}) : scalar_(std::forward<Scalar>(scalar)), location_(caller) {}

  /// Null for a scalar.
  const Tensor* tensor() const { return tensor_ ? &*tensor_ : nullptr; }
  const Expr& scalar() const { return scalar_; }
  Location location() const { return location_; }

 private:
  std::optional<Tensor> tensor_;
  Expr scalar_ = 0;
  Location location_;
};

/// Its type: "f32[3, n]".
std::string to_string(const Tensor& tensor);

/// An input. Each -1 in `shape` becomes a symbol named after the tensor and the axis, such as `x_0`.
Tensor placeholder(const Shape& shape, DType dtype, const std::string& name = "", Location caller = {});

/// A scalar that is passed at launch: a placeholder of rank 0. `scalar()` is its value.
Tensor var(const std::string& name, DType dtype = i32, Location caller = {});

namespace detail {

Tensor compute(const Shape& shape, const std::function<Expr(const Indices&)>& formula, int arity,
               const std::string& name, Location caller);

template <class Formula, class... Each>
Tensor compute_unpacked(const Shape& shape, const Formula& formula, const std::string& name,
                        Location caller) {
  constexpr size_t arity = sizeof...(Each);
  if constexpr (std::is_invocable_v<Formula, Each...>) {
    const auto unpack = [&]<size_t... axis>([[maybe_unused]] const Indices& indices,
                                            std::index_sequence<axis...>) {
      return Expr(formula(indices[axis]...));
    };
    return compute(
        shape, [&](const Indices& i) { return unpack(i, std::make_index_sequence<arity>()); }, arity, name,
        caller);
  } else {
    static_assert(arity < 16, "a formula takes an `Index` per axis, or one `const Indices&`");
    if constexpr (arity < 16) return compute_unpacked<Formula, Index, Each...>(shape, formula, name, caller);
  }
}

}  // namespace detail

/// The tensor whose elements `formula` gives. It takes an `Index` per axis, or one `const Indices&`.
template <class Formula>
Tensor compute(const Shape& shape, const Formula& formula, const std::string& name = "compute",
               Location caller = {}) {
  if constexpr (std::is_invocable_v<Formula, const Indices&>) {
    return detail::compute(shape, formula, shape.rank(), name, caller);
  } else {
    return detail::compute_unpacked(shape, formula, name, caller);
  }
}

}  // namespace opsmith
