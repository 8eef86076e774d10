#pragma once

// Calls that move elements about. They are formulas like any other, so they fuse with their neighbours.

#include "opsmith/dsl/reduce.h"

namespace opsmith {

/// Axis `i` of the result is axis `axes[i]` of `x`.
Tensor transpose(const Tensor& x, const Axes& axes, Location caller = {});

/// Joins tensors of one dtype, whose other axes agree, along `axis`.
Tensor concat(const std::vector<Tensor>& tensors, int axis, Location caller = {});
/// Consecutive pieces, whose sizes add up to that of the axis.
std::vector<Tensor> split(const Tensor& x, int split_dim, const Shape& size_splits, Location caller = {});

/// The elements from `begin` up to `end`, with an entry per axis. A positive stride needs
/// 0 <= begin <= end <= size. A negative one counts down, and needs -1 <= end <= begin < size.
Tensor slice(const Tensor& x, const Shape& begin, const Shape& end, const std::vector<int64_t>& stride = {},
             Location caller = {});

/// Adds `before[i]` and `after[i]` elements of `value` to axis `i`.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Expr& value = 0,
           Location caller = {});

/// Spreads axis `i` out so that its elements are `dilations[i]` apart. `pads` is empty, or adds
/// {top, bottom, left, right} to axes 1 and 2.
Tensor dilation(const Tensor& x, const std::vector<int64_t>& dilations, const std::vector<int64_t>& pads = {},
                const Expr& padding_value = 0, Location caller = {});

using ElementFormula = std::function<Expr(const Indices&)>;
/// `value` where `condition` holds of the indices, and otherwise `x`. The value is a formula or a scalar.
Tensor set_value(const Tensor& x, const ElementFormula& condition, const ElementFormula& value,
                 Location caller = {});
template <std::convertible_to<Expr> Scalar>
Tensor set_value(const Tensor& x, const ElementFormula& condition, const Scalar& value,
                 Location caller = {}) {
  return set_value(x, condition, [&](const Indices&) { return Expr(value); }, caller);
}

// In both gathers, the first `batch_dims` axes are shared by `params` and `indices`. An index that is out of
// range gives 0, or with `negative_index_support` is taken modulo the size. TBE's flag that turns the check
// off is accepted, and the check stays.

/// The result's shape is `params[:axis] + indices[batch_dims:] + params[axis+1:]`. The axis defaults to
/// `batch_dims`.
Tensor gather(const Tensor& params, const Tensor& indices, std::optional<int> axis = std::nullopt,
              int batch_dims = 0, bool negative_index_support = false, bool support_out_of_bound_index = true,
              Location caller = {});
/// The last axis of `indices`, a constant `r`, holds coordinates. The shape is `indices[:-1] +
/// params[batch_dims+r:]`.
Tensor gather_nd(const Tensor& params, const Tensor& indices, int batch_dims = 0,
                 bool negative_index_support = false, bool support_out_of_bound_index = true,
                 Location caller = {});

}  // namespace opsmith
