#pragma once

#include "opsmith/dsl/elementwise.h"

namespace opsmith {

/// One axis or several, each in [-rank, rank). Order and repeats do not matter, and none reduces nothing.
class Axes : public std::vector<int64_t> {
 public:
  Axes() = default;
  template <std::integral T>
  Axes(T axis) : std::vector<int64_t>{static_cast<int64_t>(axis)} {}
  Axes(std::initializer_list<int64_t> axes) : std::vector<int64_t>(axes) {}
  template <std::integral T>
  Axes(const std::vector<T>& axes) : std::vector<int64_t>(axes.begin(), axes.end()) {}
};

// Results keep the input's dtype, and reducing every axis gives rank 0. An empty reduction gives its
// identity.

Tensor reduce_sum(const Tensor& x, const Axes& axes, bool keepdims = false, Location caller = {});
Tensor reduce_prod(const Tensor& x, const Axes& axes, bool keepdims = false, Location caller = {});
/// `impl_mode` is TBE's, and changes nothing: extremes are exact.
Tensor reduce_max(const Tensor& x, const Axes& axes, bool keepdims = false, OptionalMode impl_mode = {},
                  Location caller = {});
Tensor reduce_min(const Tensor& x, const Axes& axes, bool keepdims = false, OptionalMode impl_mode = {},
                  Location caller = {});
/// An empty mean is NaN. Integers are summed in 64 bits, and the mean rounds down.
Tensor reduce_mean(const Tensor& x, const Axes& axes, bool keepdims = false, Location caller = {});
/// Whether all, or any, are non-zero: 1 or 0 in the dtype of `x`.
Tensor reduce_all(const Tensor& x, const Axes& axes, bool keepdims = false, Location caller = {});
Tensor reduce_any(const Tensor& x, const Axes& axes, bool keepdims = false, Location caller = {});
/// The first position of the extreme, or of a NaN, as i64. The axis may not be empty.
Tensor argmax(const Tensor& x, int axis, bool keepdims = false, Location caller = {});
Tensor argmin(const Tensor& x, int axis, bool keepdims = false, Location caller = {});
/// The sums of tensors of one shape, in one pass.
std::vector<Tensor> tuple_sum(const std::vector<Tensor>& tensors, const Axes& axes, bool keepdims = false,
                              Location caller = {});

/// An index to reduce over inside `compute`, as in `sum(a(i, k) * b(k, j), k)`.
using Axis = Index;
Axis reduce_axis(const Expr& extent, Location caller = {});
/// From `begin` up to `end`. A bound may use the formula's indices, or an element of an integer tensor. Such
/// a range is cut to fit each axis that it indexes as it is, and an empty one gives the identity.
Axis reduce_axis(const Expr& begin, const Expr& end, Location caller = {});

/// One `Axis`, or several in braces.
class ReduceAxes : public std::vector<Axis> {
 public:
  ReduceAxes(const Axis& axis) : std::vector<Axis>{axis} {}
  ReduceAxes(std::initializer_list<Axis> axes) : std::vector<Axis>(axes) {}
  ReduceAxes(std::vector<Axis> axes) : std::vector<Axis>(std::move(axes)) {}
};

Expr sum(const Expr& value, const ReduceAxes& axes, Location caller = {});
Expr product(const Expr& value, const ReduceAxes& axes, Location caller = {});
Expr maximum(const Expr& value, const ReduceAxes& axes, Location caller = {});
Expr minimum(const Expr& value, const ReduceAxes& axes, Location caller = {});

/// A reduction of your own over a tuple of values, which is used as `sum` is.
struct Reducer {
  using Values = std::vector<Expr>;
  using Combine = std::function<Values(const Values& earlier, const Values& later)>;

  Combine combine;
  Values identity;

  Values operator()(const Values& values, const ReduceAxes& axes, Location caller = {}) const;
  Expr operator()(const Expr& value, const ReduceAxes& axes, Location caller = {}) const;
};

/// `combine` has to be associative, and to use nothing but its arguments and constants. It need not commute,
/// and never gets the identity on both sides.
Reducer reducer(Reducer::Combine combine, Reducer::Values identity);
Reducer reducer(const std::function<Expr(const Expr&, const Expr&)>& combine, const Expr& identity);

}  // namespace opsmith
