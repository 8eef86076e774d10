#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "opsmith/base/array.h"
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

/// A table that becomes part of the kernel. It keeps a copy of the elements.
Tensor constant(const Array& elements, Location caller = {});

namespace detail {

using TupleFormula = std::function<std::vector<Expr>(const Indices&)>;
std::vector<Tensor> compute(const Shape& shape, const TupleFormula& formula, int arity,
                            const std::string& name, Location caller);

template <class Formula>
auto compute_packed(const Shape& shape, const Formula& formula, int arity, const std::string& name,
                    Location caller) {
  if constexpr (std::is_same_v<std::invoke_result_t<Formula, const Indices&>, std::vector<Expr>>) {
    return compute(shape, formula, arity, name, caller);
  } else {
    const auto as_tuple = [&](const Indices& i) { return std::vector<Expr>{Expr(formula(i))}; };
    return compute(shape, as_tuple, arity, name, caller).front();
  }
}

template <class Formula, class... Each>
auto compute_unpacked(const Shape& shape, const Formula& formula, const std::string& name, Location caller) {
  constexpr size_t arity = sizeof...(Each);
  if constexpr (std::is_invocable_v<Formula, Each...>) {
    const auto unpack = [&]<size_t... axis>([[maybe_unused]] const Indices& indices,
                                            std::index_sequence<axis...>) {
      return formula(indices[axis]...);
    };
    return compute_packed(
        shape, [&](const Indices& i) { return unpack(i, std::make_index_sequence<arity>()); }, arity, name,
        caller);
  } else {
    static_assert(arity < 16, "a formula takes an `Index` per axis, or one `const Indices&`");
    if constexpr (arity < 16) return compute_unpacked<Formula, Index, Each...>(shape, formula, name, caller);
  }
}

}  // namespace detail

/// The tensor whose elements `formula` gives. It takes an `Index` per axis, or one `const Indices&`. If it
/// returns a `std::vector<Expr>`, as a `Reducer` does, the result is a `std::vector<Tensor>`.
template <class Formula>
auto compute(const Shape& shape, const Formula& formula, const std::string& name = "compute",
             Location caller = {}) {
  if constexpr (std::is_invocable_v<Formula, const Indices&>) {
    return detail::compute_packed(shape, formula, shape.rank(), name, caller);
  } else {
    return detail::compute_unpacked(shape, formula, name, caller);
  }
}

}  // namespace opsmith
