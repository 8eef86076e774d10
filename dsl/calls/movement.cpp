#include "opsmith/dsl/movement.h"

#include <algorithm>

#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

Indices as_indices(const std::vector<Dim>& dims) { return {dims.begin(), dims.end()}; }

/// Spreads `x` out by `steps`, and surrounds it.
Tensor spread_out(Call call, const Tensor& x, const std::vector<int64_t>& steps, const Shape& before,
                  const Shape& after, const Expr& value) {
  call.check_sizes(before);
  call.check_sizes(after);
  const Expr filler = call.scalar("value", value, x.dtype());
  Shape inner = x.shape();
  Shape shape = inner;
  for (int axis = 0; axis < x.rank(); ++axis) {
    inner[axis] = max(((inner[axis] - 1) * steps[axis]) + 1, 0);
    shape[axis] = before[axis] + inner[axis] + after[axis];
  }
  return call.map(shape, [&](const std::vector<Dim>& i) {
    Expr is_inside = true;
    Indices source;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim position = i[axis] - before[axis];
      is_inside = is_inside && Expr(position) >= 0 && Expr(position) < inner[axis] &&
                  Expr(position % steps[axis]) == 0;
      source.emplace_back(position / steps[axis]);
    }
    return select(is_inside, x(source), filler);
  });
}

Tensor piece_by_piece(const Call& call, const std::vector<Tensor>& tensors, const Shape& shape, int axis) {
  Stage stage = call.stage(tensors[0].dtype(), new_indices(shape));
  Join join{axis};
  for (const Tensor& piece : tensors) {
    std::vector<Dim> source = stage.indices;
    source[axis] = join.axes.emplace_back(new_index("i", piece.shape()[axis]));
    join.pieces.push_back(element(piece, source));
  }
  stage.layout = layout_passed_on(join.pieces[0], stage.indices);
  stage.body = std::move(join);
  return make_tensor(std::move(stage));
}

/// Checks what the two gathers have in common.
void check_gather(Call& call, const Tensor& params, const Tensor& indices, int batch_dims, int most) {
  call.check_dtype("indices", indices, integers);
  if (batch_dims < 0 || batch_dims > most) {
    call.fail("argument `batch_dims`: got {}, expected 0 to {} for `params` {} and `indices` {}", batch_dims,
              most, params, indices);
  }
  for (int axis = 0; axis < batch_dims; ++axis) {
    call.check_size(indices.shape()[axis], Relation::equal, params.shape()[axis], [&] {
      return formatted("argument `indices` {} against `params` {}, batch axis {}", indices.shape(),
                       params.shape(), axis);
    });
  }
}

/// `params` at `at`, in which the `count` indices from `first` on come from data.
Expr gathered(const Tensor& params, Indices at, int first, int count, bool wraps) {
  Expr is_inside = true;
  for (int axis = first; axis < first + count; ++axis) {
    const Dim& size = params.shape()[axis];
    if (wraps) at[axis] = at[axis] % size;
    is_inside = is_inside && at[axis] >= 0 && at[axis] < size;
  }
  return select(is_inside, params(at), constant(0, params.dtype()));
}

}  // namespace

Tensor transpose(const Tensor& x, const Axes& axes, Location caller) {
  Call call("transpose", caller);
  call.check_count("axes", axes.size(), x.rank(), x);
  std::vector<int> order;
  Shape shape;
  for (const int64_t given : axes) {
    const int axis = call.axis(given, x.rank());
    if (std::ranges::count(order, axis) > 0) {
      call.fail("got axes [{}], expected each axis of {} once", joined(axes), x);
    }
    order.push_back(axis);
    shape.push_back(x.shape()[axis]);
  }
  return call.map(shape, [&](const std::vector<Dim>& i) {
    std::vector<Dim> source(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) source[order[axis]] = i[axis];
    return element(x, source);
  });
}

Tensor concat(const std::vector<Tensor>& tensors, int axis, Location caller) {
  Call call("concat", caller);
  if (tensors.empty()) call.fail("got no tensors, expected at least one");
  const Tensor& first = tensors[0];
  const int along = call.axis(axis, first.rank());
  Shape shape = first.shape();
  for (size_t t = 1; t < tensors.size(); ++t) {
    const std::string name = formatted("tensors[{}]", t);
    call.check_same_dtype(name, tensors[t], "tensors[0]", first);
    call.check_rank(name, tensors[t], first.rank());
    for (int other = 0; other < first.rank(); ++other) {
      if (other != along) {
        call.check_extent(name, tensors[t], other, first.shape()[other],
                          formatted("as in {}", first.shape()));
      }
    }
    shape[along] = shape[along] + tensors[t].shape()[along];
  }
  // A formula that selects among the pieces fuses with its readers, but looks at all of them for each
  // element.
  constexpr size_t most_selected = 8;
  if (tensors.size() > most_selected) return piece_by_piece(call, tensors, shape, along);
  return call.map(shape, [&](const std::vector<Dim>& i) {
    Dim start = shape[along];
    Expr value = constant(0, first.dtype());
    for (size_t t = tensors.size(); t-- > 0;) {
      const Dim end = std::exchange(start, start - tensors[t].shape()[along]);
      std::vector<Dim> source = i;
      source[along] = i[along] - start;
      value = select(Expr(i[along]) < end, tensors[t](as_indices(source)), value);
    }
    return value;
  });
}

std::vector<Tensor> split(const Tensor& x, int split_dim, const Shape& size_splits, Location caller) {
  Call call("split", caller);
  const int along = call.axis(split_dim, x.rank());
  call.check_sizes(size_splits);
  Dim total = 0;
  for (const Dim& size : size_splits) total = total + size;
  call.check_extent("x", x, along, total, formatted("the sum of {}", size_splits));
  std::vector<Tensor> pieces;
  Dim start = 0;
  for (const Dim& size : size_splits) {
    Shape shape = x.shape();
    shape[along] = size;
    pieces.push_back(call.map(shape, [&](std::vector<Dim> i) {
      i[along] = start + i[along];
      return element(x, i);
    }));
    start = start + size;
  }
  return pieces;
}

Tensor slice(const Tensor& x, const Shape& begin, const Shape& end, const std::vector<int64_t>& stride,
             Location caller) {
  Call call("slice", caller);
  const std::vector<int64_t> steps = stride.empty() ? std::vector<int64_t>(x.rank(), 1) : stride;
  call.check_count("begin", begin.size(), x.rank(), x);
  call.check_count("end", end.size(), x.rank(), x);
  call.check_count("stride", steps.size(), x.rank(), x);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto subject = [&] { return formatted("{} to {} of {}, axis {}", begin, end, x.shape(), axis); };
    if (steps[axis] == 0 || steps[axis] == INT64_MIN) {
      call.fail("{}: got a stride of {}, expected one that moves", subject(), steps[axis]);
    }
    // The range that it spans, whichever way it is walked.
    const Dim low = steps[axis] > 0 ? begin[axis] : end[axis] + 1;
    const Dim high = steps[axis] > 0 ? end[axis] : begin[axis] + 1;
    call.check_size(low, Relation::at_least, 0, subject);
    call.check_size(high, Relation::at_least, low, subject);
    call.check_size(high, Relation::at_most, x.shape()[axis], subject);
    shape.push_back(call.blamed([&] { return ceil_div(high - low, std::abs(steps[axis])); }));
  }
  return call.map(shape, [&](std::vector<Dim> i) {
    for (int axis = 0; axis < x.rank(); ++axis) i[axis] = begin[axis] + (steps[axis] * i[axis]);
    return element(x, i);
  });
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Expr& value, Location caller) {
  const Call call("pad", caller);
  call.check_count("before", before.size(), x.rank(), x);
  call.check_count("after", after.size(), x.rank(), x);
  return spread_out(call, x, std::vector<int64_t>(x.rank(), 1), before, after, value);
}

Tensor dilation(const Tensor& x, const std::vector<int64_t>& dilations, const std::vector<int64_t>& pads,
                const Expr& padding_value, Location caller) {
  const Call call("dilation", caller);
  call.check_count("dilations", dilations.size(), x.rank(), x);
  call.check_at_least("dilations", dilations, 1);
  Shape before = std::vector<Dim>(x.rank());
  Shape after = before;
  if (!pads.empty()) {
    if (x.rank() < 3) call.fail("got pads for {}, expected a tensor with axes 1 and 2", x);
    call.check_count("pads", pads.size(), 4, x);
    std::tie(before[1], after[1], before[2], after[2]) = std::tuple(pads[0], pads[1], pads[2], pads[3]);
  }
  return spread_out(call, x, dilations, before, after, padding_value);
}

Tensor set_value(const Tensor& x, const ElementFormula& condition, const ElementFormula& value,
                 Location caller) {
  return compute(
      x.shape(), [&](const Indices& i) { return select(condition(i), cast(value(i), x.dtype()), x(i)); },
      "set_value", caller);
}

Tensor gather(const Tensor& params, const Tensor& indices, std::optional<int> axis, int batch_dims,
              bool negative_index_support, bool /*support_out_of_bound_index*/, Location caller) {
  Call call("gather", caller);
  const int along = call.axis(axis.value_or(batch_dims), params.rank());
  check_gather(call, params, indices, batch_dims, std::min(along, indices.rank()));
  const int picked = indices.rank() - batch_dims;
  Shape shape = params.shape();
  shape.insert(shape.erase(shape.begin() + along), indices.shape().begin() + batch_dims,
               indices.shape().end());
  return call.map(shape, [&](const std::vector<Dim>& i) {
    std::vector<Dim> which(i.begin(), i.begin() + batch_dims);
    which.insert(which.end(), i.begin() + along, i.begin() + along + picked);
    Indices at = as_indices(i);
    at.insert(at.erase(at.begin() + along, at.begin() + along + picked), element(indices, which));
    return gathered(params, at, along, 1, negative_index_support);
  });
}

Tensor gather_nd(const Tensor& params, const Tensor& indices, int batch_dims, bool negative_index_support,
                 bool /*support_out_of_bound_index*/, Location caller) {
  Call call("gather_nd", caller);
  const int64_t depth = indices.rank() > 0 ? indices.shape().back().constant().value_or(-1) : -1;
  if (depth < 0 || depth > params.rank()) {
    call.fail("argument `indices`: got {}, expected a constant last axis of at most {}, the rank of `params`",
              indices, params.rank());
  }
  const int count = static_cast<int>(depth);
  const int outer = indices.rank() - 1;
  check_gather(call, params, indices, batch_dims, std::min(params.rank() - count, outer));
  Shape shape = indices.shape();
  shape.insert(shape.erase(shape.end() - 1), params.shape().begin() + batch_dims + count,
               params.shape().end());
  return call.map(shape, [&](const std::vector<Dim>& i) {
    Indices at(i.begin(), i.begin() + batch_dims);
    for (int coordinate = 0; coordinate < count; ++coordinate) {
      std::vector<Dim> which(i.begin(), i.begin() + outer);
      which.emplace_back(coordinate);
      at.push_back(element(indices, which));
    }
    at.insert(at.end(), i.begin() + outer, i.end());
    return gathered(params, at, batch_dims, count, negative_index_support);
  });
}

}  // namespace opsmith
