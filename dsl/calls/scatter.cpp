#include "opsmith/dsl/scatter.h"

#include <algorithm>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/storage.h"
#include "opsmith/dsl/views.h"

namespace opsmith {

using namespace detail;

namespace {

std::vector<Dim> operator+(std::vector<Dim> first, const std::vector<Dim>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Dim> from_axis(const std::vector<Dim>& dims, size_t axis) {
  return {dims.begin() + static_cast<ptrdiff_t>(axis), dims.end()};
}

std::optional<Op> op_of(ScatterOp reduction) {
  constexpr Op ops[] = {Op::add, Op::subtract, Op::multiply, Op::divide, Op::max, Op::min};
  return reduction < ScatterOp::update ? std::optional(ops[static_cast<int>(reduction)]) : std::nullopt;
}

void check_shape(Call& call, std::string_view name, const Tensor& tensor, const Shape& expected,
                 const std::string& reason) {
  if (tensor.rank() != expected.rank()) {
    call.fail("argument `{}`: got {}, expected shape {} ({})", name, tensor, expected, reason);
  }
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    call.check_extent(name, tensor, axis, expected[axis], formatted("{} {}", expected, reason));
  }
}

/// Each point of `axes` sends a slice of `values` to `positions` in `base`.
Tensor scattered(const Call& call, const Tensor& base, std::optional<Op> combine,
                 const std::vector<Dim>& axes, std::vector<Expr> positions, const Tensor& values) {
  if (combine) call.check_dtype("update", values, traits(*combine).operands);
  // A u64 too large for i64 turns negative, and so stays out of range.
  for (Expr& position : positions) position = cast(position, i64);
  Stage stage = call.stage(base.dtype(), new_indices(base.shape()));
  const Expr value = element(values, axes + from_axis(stage.indices, positions.size()));
  stage.body = Scatter{combine, element(base, stage.indices), axes, std::move(positions), value};
  return make_tensor(std::move(stage));
}

Tensor scatter_slices(Call call, const Tensor& var, const Tensor& indices, const Tensor& update,
                      ScatterOp reduction, int scatter_axis, bool is_ref) {
  call.check_dtype("indices", indices, integers);
  call.check_same_dtype("update", update, "var", var);
  const int first = call.axis(scatter_axis, var.rank());
  const int64_t count = indices.rank() > 0 ? indices.shape().back().constant().value_or(-1) : -1;
  if (count < 0 || first + count > var.rank()) {
    call.fail("argument `indices`: got {}, expected a constant last axis of at most {} for `var` {}", indices,
              var.rank() - first, var);
  }
  const std::vector<Dim> outer = new_indices({var.shape().begin(), var.shape().begin() + first}, "k");
  const std::vector<Dim> which = new_indices({indices.shape().begin(), indices.shape().end() - 1}, "k");
  check_shape(call, "update", update, extents_of(outer + which) + from_axis(var.shape(), first + count),
              formatted("for `var` {} and `indices` {}", var.shape(), indices.shape()));
  std::vector<Expr> positions(outer.begin(), outer.end());
  for (int64_t i = 0; i < count; ++i) positions.push_back(element(indices, which + std::vector<Dim>{i}));
  const Tensor result = scattered(call, var, op_of(reduction), outer + which, positions, update);
  return is_ref ? in_place(var, result, call.location()) : result;
}

Tensor ids_as_tensor(Call& call, const RowIds& ids, const Dim& rows, bool may_be_negative) {
  if (const std::optional<Tensor>& tensor = ids.tensor()) {
    call.check_dtype("ids", *tensor, integers);
    return *tensor;
  }
  if (!may_be_negative) call.check_at_least("ids", ids.list(), 0);
  // The table is unsigned, so it holds each id plus 1, and 0 for any that is negative.
  auto table = std::make_shared<std::vector<uint32_t>>();
  for (const int64_t id : ids.list()) table->push_back(id < 0 ? 0 : static_cast<uint32_t>(id) + 1);
  if (!table->empty()) {
    call.check_size(std::ranges::max(ids.list()), Relation::at_most, min(rows, UINT32_MAX) - 1,
                    [&] { return formatted("the largest of `ids`, among {} rows", rows); });
  }
  return call.map(ids.is_single() ? Shape() : Shape{table->size()}, [&](const std::vector<Dim>& i) {
    return table->empty() ? constant(0, i64) : cast(look_up(table, i.empty() ? Dim(0) : i[0]), i64) - 1;
  });
}

Tensor update_rows(Call call, const Tensor& x, const RowIds& ids, const Operand& v, ScatterOp reduction) {
  if (x.rank() == 0) call.fail("argument `x`: got {}, expected at least one axis", x);
  const Tensor rows = ids_as_tensor(call, ids, x.shape()[0], /*may_be_negative=*/false);
  const Shape shape = rows.shape() + from_axis(x.shape(), 1);
  const Tensor values = v.tensor() != nullptr ? *v.tensor() : broadcast(v, shape, x.dtype(), call.location());
  call.check_same_dtype("v", values, "x", x);
  check_shape(call, "v", values, shape, formatted("for `x` {} and `ids` {}", x.shape(), rows.shape()));
  const std::vector<Dim> which = new_indices(rows.shape(), "k");
  return scattered(call, x, op_of(reduction), which, {element(rows, which)}, values);
}

class Segments {
 public:
  Segments(Call call, const Tensor& x, const RowIds& ids, const Dim& count)
      : call_(std::move(call)),
        x_(x),
        ids_(ids_as_tensor(call_, ids, count, /*may_be_negative=*/true)),
        count_(count) {
    call_.check_extents({count});
    if (ids_.rank() > x.rank()) {
      call_.fail("argument `ids`: got {}, expected leading axes of `x`, {}", ids_, x);
    }
    for (int axis = 0; axis < ids_.rank(); ++axis) {
      call_.check_extent("ids", ids_, axis, x.shape()[axis], formatted("one for each row of {}", x.shape()));
    }
  }

  Tensor starting_from(Op op, const Expr& init_value) {
    Tensor totals = combined(op, widened(op), call_.scalar("init_value", init_value, x_.dtype()));
    if (totals.dtype() == x_.dtype()) return totals;
    return call_.map(totals.shape(),
                     [&](const std::vector<Dim>& i) { return cast(element(totals, i), x_.dtype()); });
  }

  Tensor filling_empty(Op op, const Expr& init_value, bool is_mean = false) {
    const Expr filler = call_.scalar("init_value", init_value, x_.dtype());
    const Number identity = identity_of(op, x_.dtype());
    if (!is_mean && filler->op == Op::constant && filler->value == identity) return starting_from(op, filler);
    const Tensor totals = combined(op, widened(op, is_mean), constant(identity, x_.dtype()));
    const Tensor counts = combined(Op::add, broadcast(1, ids_.shape(), i64, call_.location()), 0);
    return call_.map(totals.shape(), [&](const std::vector<Dim>& i) {
      const Expr count = element(counts, {i[0]});
      const Expr total = element(totals, i);
      return select(count == 0, filler,
                    cast(is_mean ? total / cast(count, total.dtype()) : total, x_.dtype()));
    });
  }

 private:
  /// Rows arrive one at a time, so only a wide total keeps a long sum growing.
  Tensor widened(Op op, bool is_mean = false) {
    call_.check_dtype("x", x_, traits(op).operands);
    DType dtype = x_.dtype();
    if (is_float(dtype) && (op == Op::add || op == Op::multiply)) dtype = f64;
    if (is_integer(dtype) && is_mean) dtype = is_signed_integer(dtype) ? i64 : u64;
    return call_.map(x_.shape(), [&](const std::vector<Dim>& i) { return cast(element(x_, i), dtype); });
  }

  Tensor combined(Op op, const Tensor& rows, const Expr& start) const {
    const Shape shape = std::vector{count_} + from_axis(rows.shape(), ids_.rank());
    const std::vector<Dim> which = new_indices(ids_.shape(), "k");
    return scattered(call_, broadcast(start, shape, rows.dtype(), call_.location()), op, which,
                     {element(ids_, which)}, rows);
  }

  Call call_;
  Tensor x_;
  Tensor ids_;
  Dim count_;
};

}  // namespace

Tensor scatter(const Tensor& var, const Tensor& indices, const Tensor& update, ScatterOp reduction,
               int scatter_axis, bool is_ref, bool /*support_out_of_bound_index*/, Location caller) {
  const Call call("scatter", caller);
  if (indices.rank() == 0 || indices.shape().back() != 1) {
    call.fail("argument `indices`: got {}, expected a last axis of 1, which holds the coordinate", indices);
  }
  return scatter_slices(call, var, indices, update, reduction, scatter_axis, is_ref);
}

Tensor scatter_nd(const Tensor& var, const Tensor& indices, const Tensor& update, ScatterOp reduction,
                  int scatter_axis, bool is_ref, bool /*support_out_of_bound_index*/, Location caller) {
  return scatter_slices({"scatter_nd", caller}, var, indices, update, reduction, scatter_axis, is_ref);
}

Tensor inplace_add(const Tensor& x, const RowIds& ids, const Operand& v, Location caller) {
  return update_rows({"inplace_add", caller}, x, ids, v, ScatterOp::add);
}

Tensor inplace_sub(const Tensor& x, const RowIds& ids, const Operand& v, Location caller) {
  return update_rows({"inplace_sub", caller}, x, ids, v, ScatterOp::sub);
}

Tensor inplace_update(const Tensor& x, const RowIds& ids, const Operand& v, Location caller) {
  return update_rows({"inplace_update", caller}, x, ids, v, ScatterOp::update);
}

Tensor segment(const Tensor& x, const RowIds& ids, const Dim& num_segments, const Expr& init_value,
               SegmentOp segment_op, bool /*support_out_of_bound_index*/, Location caller) {
  const Op op = segment_op == SegmentOp::segmentensor_sum   ? Op::add
                : segment_op == SegmentOp::segmentensor_min ? Op::min
                : segment_op == SegmentOp::segmentensor_max ? Op::max
                                                            : Op::multiply;
  return Segments({"segment", caller}, x, ids, num_segments).starting_from(op, init_value);
}

Tensor unsorted_segment_sum(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value, Location caller) {
  return Segments({"unsorted_segment_sum", caller}, x, ids, num_segments).filling_empty(Op::add, init_value);
}

Tensor unsorted_segment_mean(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                             const Expr& init_value, Location caller) {
  return Segments({"unsorted_segment_mean", caller}, x, ids, num_segments)
      .filling_empty(Op::add, init_value, /*is_mean=*/true);
}

Tensor unsorted_segment_prod(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                             const Expr& init_value, Location caller) {
  return Segments({"unsorted_segment_prod", caller}, x, ids, num_segments)
      .filling_empty(Op::multiply, ids.tensor() ? 1 : init_value);
}

Tensor unsorted_segment_min(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value, Location caller) {
  return Segments({"unsorted_segment_min", caller}, x, ids, num_segments).filling_empty(Op::min, init_value);
}

Tensor unsorted_segment_max(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value, Location caller) {
  return Segments({"unsorted_segment_max", caller}, x, ids, num_segments).filling_empty(Op::max, init_value);
}

}  // namespace opsmith
