#include "opsmith/dsl/reduce.h"

#include <algorithm>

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

/// The extreme and then its first position: two passes of one kernel.
Tensor position_of_extreme(Call call, Op op, const Tensor& x, int axis, bool keepdims) {
  const int along = call.axis(axis, x.rank());
  call.check_size(x.shape()[along], Relation::at_least, 1,
                  [&] { return formatted("argument `x` ({}), axis {}", x, along); });
  const Tensor extreme = AxisReduction(call, x, any_dtype, along, /*keepdims=*/true).combine(op);
  const Dim& length = x.shape()[along];
  const DType dtype = proves_at_most(length, INT32_MAX) ? i32 : i64;  // Twice as many fit a vector.
  const Tensor candidates = call.map(x.shape(), [&](const std::vector<Dim>& i) {
    const Expr value = element(x, i);
    return select(value == call.broadcast_element(extreme, i) || value != value, cast(i[along], dtype),
                  cast(length, dtype));
  });
  const Tensor first = AxisReduction(call, candidates, any_dtype, along, keepdims).combine(Op::min);
  return call.map(first.shape(), [&](const std::vector<Dim>& i) { return cast(element(first, i), i64); });
}

int64_t creation_order(const Dim& index) {
  const std::string& text = as_atom(index)->text;
  return std::stoll(text.substr(text.rfind('.') + 1));
}

/// A reduction inside a formula becomes a stage of its own, over the indices that it leaves free.
Expr lifted(Call call, Op combine, const Expr& value, const ReduceAxes& axes) {
  if (!traits(combine).operands.contains(value.dtype())) {
    call.fail("got {}, expected {}", value.dtype(), traits(combine).operands.name);
  }
  std::vector<Dim> bound;
  for (const Axis& axis : axes) {
    if (!is_index(axis->size) || std::ranges::count(bound, axis->size) > 0) {
      call.fail("got the axis {}, expected distinct axes from reduce_axis", axis);
    }
    bound.push_back(axis->size);
  }
  std::vector<Dim> free = indices_in(value);
  std::erase_if(free, [&](const Dim& index) { return std::ranges::count(bound, index) > 0; });
  // A formula's own indices come first and in order, so that the stage is laid out like its reader.
  std::ranges::sort(free, {}, [](const Dim& index) {
    return std::pair(as_atom(index)->text[0] != 'i', creation_order(index));
  });
  // Whether this lies under a `select` shows only in the formula round it.
  std::vector<Reach> reaches = reaches_in(value);
  for (Reach& each : reaches) each.reach = if_any_element(each, extents_of(bound));
  return with_reaches(element(call.reduce(combine, free, bound, typed(value)), free), reaches);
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

Axis reduce_axis(const Dim& extent, Location caller) {
  Call("reduce_axis", caller).check_extents({extent});
  return bare_index(new_index("k", extent));
}

Expr sum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"sum", caller}, Op::add, value, axes);
}
Expr product(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"product", caller}, Op::multiply, value, axes);
}
Expr maximum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"maximum", caller}, Op::max, value, axes);
}
Expr minimum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"minimum", caller}, Op::min, value, axes);
}

}  // namespace opsmith
