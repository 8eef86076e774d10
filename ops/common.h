#pragma once

// What the families of built-in operators share.

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/gradient.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/select.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/dsl/views.h"

namespace opsmith::ops {

inline OpOptions builtin(const std::string& doc) { return {.doc = doc, .domain = builtin_domain}; }

/// A float in the dtype that it is worked in. 16-bit floats become f32, and are rounded once at the end.
inline Tensor widened(const Tensor& x, const std::string& name = "x") {
  para_check::check_dtype(x.dtype(), {f16, bf16, f32, f64}, name);
  return cast_to(x, x.dtype() == f64 ? f64 : f32);
}

/// The same for a tensor that goes with `x`: it has the dtype of `x`, or the wide one already.
inline Tensor widened_like(const Tensor& other, const std::string& name, const Tensor& x) {
  if (other.dtype() != widened(x).dtype()) para_check::check_dtype(other.dtype(), {x.dtype()}, name);
  return widened(other, name);
}

/// Applies a formula to each element.
template <class Formula>
Tensor each(const Tensor& x, const Formula& formula) {
  return compute(x.shape(), [&](const Indices& i) { return formula(x(i)); });
}

/// The axes of `x` from `first` on.
inline Axes axes_from(int first, const Tensor& x) {
  std::vector<int> axes(std::max(x.rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// The axis of the channels: the last for NHWC, and otherwise the second.
inline int channel_axis(const Tensor& x) {
  para_check::check_shape(x.shape(), "x", {.min_rank = 2});
  return x.ori_format() == Format::NHWC ? 3 : 1;
}

/// Refuses constant sizes that differ, in the operator's own terms. Others are checked where they are used.
inline void expect_shape(const Tensor& tensor, const std::string& name, const Shape& shape) {
  const auto may_agree = [](const Dim& a, const Dim& b) {
    return a == b || !a.is_constant() || !b.is_constant();
  };
  if (!std::ranges::equal(tensor.shape(), shape, may_agree)) {
    throw Error("input `" + name + "`: got shape " + to_string(tensor.shape()) + ", expected " +
                to_string(shape));
  }
}

/// A vector with an entry for each position along one axis of `x`, stretched to its shape.
inline Tensor along_axis(const Tensor& vector, const std::string& name, const Tensor& x, int axis) {
  expect_shape(vector, name, {x.shape()[axis]});
  Shape shape = std::vector<Dim>(x.rank(), 1);
  shape[axis] = x.shape()[axis];
  return broadcast(reshape(vector, shape), x.shape());
}

/// `x`, repeated `counts[axis]` times along each axis.
inline Tensor tiled(const Tensor& x, const Shape& counts) {
  Shape single;
  Shape repeated;
  Shape merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    single.insert(single.end(), {1, x.shape()[axis]});
    repeated.insert(repeated.end(), {counts[axis], x.shape()[axis]});
    merged.push_back(counts[axis] * x.shape()[axis]);
  }
  return reshape(broadcast(reshape(x, single), repeated), merged);
}

/// What a softmax makes of a row that is all -inf.
enum class MaskedRows : uint8_t { nan, zeros };

/// Of f32 or f64.
inline Tensor softmax_of(const Tensor& x, int axis, ImplMode impl_mode, MaskedRows masked_rows) {
  // Only a row of -inf has a peak below the lowest finite number, or a total below 1.
  const auto at_least = [&](const Tensor& y, double least) {
    return masked_rows == MaskedRows::zeros ? vmaxs(y, least) : y;
  };
  const Tensor peak =
      at_least(reduce_max(x, axis, /*keepdims=*/true), x.dtype() == f64 ? -DBL_MAX : -FLT_MAX);
  // Any shift gives the same result, unless the total is raised.
  const Tensor weights = vexp(x - (masked_rows == MaskedRows::nan ? stop_gradient(peak) : peak));
  const Tensor total = at_least(reduce_sum(weights, axis, /*keepdims=*/true), 1);
  return impl_mode == ImplMode::high_precision || x.dtype() == f64 ? weights / total : weights * vrec(total);
}

using Unary = Tensor (*)(const Tensor& x);
using Binary = Tensor (*)(const Tensor& x, const Tensor& y);

inline Registration register_unary(const std::string& name, Unary function, const std::string& doc,
                                   Location caller = {}) {
  return register_op_compute(name, function, {"x"}, builtin(doc), caller);
}

/// The operator broadcasts as NumPy does, so `function` sees equal shapes.
inline Registration register_binary(const std::string& name, Binary function, const std::string& doc,
                                    Location caller = {}) {
  const auto broadcasting = [function](const Tensor& x, const Tensor& y) {
    const Shape shape = shape_util::broadcast_shapes(x.shape(), y.shape()).result;
    return function(broadcast(x, shape), broadcast(y, shape));
  };
  return register_op_compute(name, broadcasting, {"x", "y"}, builtin(doc + ", broadcast as NumPy does"),
                             caller);
}

}  // namespace opsmith::ops
