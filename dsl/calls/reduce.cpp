#include "opsmith/dsl/reduce.h"

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

/// A reduction of some of a tensor's axes, with a formula before it and another after.
class AxisReduction {
 public:
  AxisReduction(Call call, const Tensor& x, const Kinds& kinds, const Axes& axes, bool keepdims)
      : call_(std::move(call)), x_(x) {
    call_.check_dtype("x", x, kinds);
    std::vector<bool> is_reduced(x.rank());
    for (const int64_t axis : axes) is_reduced[call_.axis(axis, x.rank())] = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      source_.push_back(new_index(is_reduced[axis] ? "k" : "i", x.shape()[axis]));
      (is_reduced[axis] ? reduced_ : kept_).push_back(source_.back());
      if (is_reduced[axis] && keepdims) kept_.push_back(new_index("i", 1));
    }
  }

  Expr input() const { return element(x_, source_); }
  Dim count() const { return product_of(extents_of(reduced_)); }

  Tensor combine(Op op, const Expr& value) { return call_.reduce(op, kept_, reduced_, value); }
  Tensor combine(Op op) { return combine(op, input()); }

  template <class Finish>
  Tensor combine(Op op, const Expr& value, const Finish& finish) {
    const Tensor total = combine(op, value);
    return call_.map(total.shape(),
                     [&](const std::vector<Dim>& i) { return cast(finish(element(total, i)), x_.dtype()); });
  }

 private:
  Call call_;
  Tensor x_;
  std::vector<Dim> source_;
  std::vector<Dim> kept_;
  std::vector<Dim> reduced_;
};

Tensor logical(AxisReduction reduction, Op op) {
  return reduction.combine(op, cast(reduction.input(), boolean), std::identity());
}

/// One pass, in which a later element has to be better than the best so far. Nothing is better than a NaN.
Tensor first_best(Call& call, Op op, const Tensor& x, int along, bool keepdims, DType dtype) {
  const auto keep_better = [op](const Reducer::Values& best, const Reducer::Values& later) {
    const Expr is_better = !(op == Op::max ? later[0] <= best[0] : best[0] <= later[0]) && best[0] == best[0];
    return Reducer::Values{select(is_better, later[0], best[0]), select(is_better, later[1], best[1])};
  };
  const Reducer first = reducer(keep_better, {constant(identity_of(op, x.dtype()), x.dtype()), 0});
  Shape shape = x.shape();
  shape[along] = 1;
  if (!keepdims) shape.erase(shape.begin() + along);
  return call.map(shape, [&](std::vector<Dim> i) {
    const Axis k = reduce_axis(x.shape()[along], call.location());
    if (!keepdims) i.insert(i.begin() + along, 0);
    i[along] = k->size;
    return cast(first({element(x, i), cast(k, dtype)}, k, call.location())[1], i64);
  });
}

/// Down columns it takes one pass. Along rows, two cheap ones over a tile in L1 are faster: the extreme, and
/// then its first position.
Tensor position_of_extreme(Call call, Op op, const Tensor& x, int axis, bool keepdims) {
  constexpr int64_t fewest_columns = 16;
  const int along = call.axis(axis, x.rank());
  call.check_dtype("x", x, ordered);
  const Dim& length = x.shape()[along];
  call.check_size(length, Relation::at_least, 1,
                  [&] { return formatted("argument `x` ({}), axis {}", x, along); });
  const DType dtype = proves_at_most(length, INT32_MAX) ? i32 : i64;  // Twice as many fit a vector.
  if (!proves_at_most(product_of({x.shape().begin() + along + 1, x.shape().end()}), fewest_columns - 1)) {
    return first_best(call, op, x, along, keepdims, dtype);
  }
  const Tensor extreme = AxisReduction(call, x, any_dtype, along, /*keepdims=*/true).combine(op);
  const Tensor candidates = call.map(x.shape(), [&](const std::vector<Dim>& i) {
    const Expr value = element(x, i);
    return select(value == call.broadcast_element(extreme, i) || value != value, cast(i[along], dtype),
                  cast(length, dtype));
  });
  const Tensor first = AxisReduction(call, candidates, any_dtype, along, keepdims).combine(Op::min);
  return call.map(first.shape(), [&](const std::vector<Dim>& i) { return cast(element(first, i), i64); });
}

}  // namespace

Tensor reduce_sum(const Tensor& x, const Axes& axes, bool keepdims, Location caller) {
  return AxisReduction({"reduce_sum", caller}, x, numbers, axes, keepdims).combine(Op::add);
}

Tensor reduce_prod(const Tensor& x, const Axes& axes, bool keepdims, Location caller) {
  return AxisReduction({"reduce_prod", caller}, x, numbers, axes, keepdims).combine(Op::multiply);
}

Tensor reduce_max(const Tensor& x, const Axes& axes, bool keepdims, OptionalMode impl_mode, Location caller) {
  return AxisReduction({"reduce_max", caller, impl_mode}, x, any_dtype, axes, keepdims).combine(Op::max);
}

Tensor reduce_min(const Tensor& x, const Axes& axes, bool keepdims, OptionalMode impl_mode, Location caller) {
  return AxisReduction({"reduce_min", caller, impl_mode}, x, any_dtype, axes, keepdims).combine(Op::min);
}

Tensor reduce_mean(const Tensor& x, const Axes& axes, bool keepdims, Location caller) {
  AxisReduction reduction({"reduce_mean", caller}, x, numbers, axes, keepdims);
  const DType wide = is_float(x.dtype())            ? arithmetic_dtype(x.dtype())
                     : is_signed_integer(x.dtype()) ? i64
                                                    : u64;
  return reduction.combine(Op::add, cast(reduction.input(), wide),
                           [&](const Expr& total) { return total / cast(reduction.count(), wide); });
}

Tensor reduce_all(const Tensor& x, const Axes& axes, bool keepdims, Location caller) {
  return logical({{"reduce_all", caller}, x, any_dtype, axes, keepdims}, Op::min);
}

Tensor reduce_any(const Tensor& x, const Axes& axes, bool keepdims, Location caller) {
  return logical({{"reduce_any", caller}, x, any_dtype, axes, keepdims}, Op::max);
}

Tensor argmax(const Tensor& x, int axis, bool keepdims, Location caller) {
  return position_of_extreme({"argmax", caller}, Op::max, x, axis, keepdims);
}
Tensor argmin(const Tensor& x, int axis, bool keepdims, Location caller) {
  return position_of_extreme({"argmin", caller}, Op::min, x, axis, keepdims);
}

std::vector<Tensor> tuple_sum(const std::vector<Tensor>& tensors, const Axes& axes, bool keepdims,
                              Location caller) {
  Call call("tuple_sum", caller);
  if (tensors.empty()) call.fail("got no tensors, expected at least one");
  for (size_t i = 1; i < tensors.size(); ++i) {
    call.check_same_shape(formatted("tensors[{}]", i), tensors[i], "tensors[0]", tensors[0]);
  }
  std::vector<Tensor> sums;
  sums.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    sums.push_back(AxisReduction(call, x, numbers, axes, keepdims).combine(Op::add));
  }
  return sums;
}

}  // namespace opsmith
