// Gathers and scatters. A negative index counts from the end, and one that is out of range fails the run.

#include "opsmith/dsl/scatter.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

/// `indices` as i64 from 0 up. With several `sizes`, its last axis holds a coordinate for each.
Tensor checked(const Tensor& indices, const Shape& sizes) {
  para_check::check_dtype(indices.dtype(), {i32, i64}, "indices");
  const auto size_at = [&](const Indices& i) {
    return pick({sizes.begin(), sizes.end()}, i.empty() ? 0 : i.back());
  };
  const Tensor wide = cast_to(indices, i64);
  Tensor wrapped = compute(
      wide.shape(), [&](const Indices& i) { return select(wide(i) < 0, wide(i) + size_at(i), wide(i)); });
  const Tensor is_inside =
      compute(wide.shape(), [&](const Indices& i) { return wide(i) >= -size_at(i) && wide(i) < size_at(i); });
  const std::optional<Array> verdict = known_constant(reduce_all(is_inside, axes_from(0, is_inside)));
  if (verdict && verdict->get(0) != 0) return wrapped;
  return require(wrapped, is_inside,
                 "got an index that is out of range, expected one within the sizes " + to_string(sizes));
}

Tensor take(const Tensor& x, const Tensor& indices, int axis) {
  const int along = axis_in(x, axis);
  const Dim& size = x.shape()[along];
  const Shape shape = chain(chain(part(x.shape(), 0, along), indices.shape()), part(x.shape(), along + 1));
  // One known position is a view. If that is refuted it is left to the run, which may never get here.
  if (const auto known = count_of(indices.shape()) == 1 ? known_dims(indices) : std::nullopt) {
    const Dim position = (*known)[0] + (size * min(max(-(*known)[0], 0), 1));
    const bool is_refuted = max(position, size) == position || min(position, -1) == position;
    if (!is_refuted) return reshape(slice_along(x, along, position, position + 1), shape);
  }
  const Tensor positions = checked(indices, {size});
  return compute(shape, [&](const Indices& i) {
    const int end = along + indices.rank();
    return x(chain(chain(part(i, 0, along), {positions(part(i, along, end))}), part(i, end)));
  });
}
const auto gather_op = define("Gather", take, {"data", "indices", {"axis", 0}});

Tensor take_elements(const Tensor& x, const Tensor& indices, int axis) {
  expect_rank(indices, "indices", x.rank(), x.rank());
  const Tensor positions = checked(indices, {x.shape()[axis]});
  return compute(indices.shape(),
                 [&](const Indices& i) { return x(replaced(i, axis_in(x, axis), positions(i))); });
}
const auto gather_elements_op = define("GatherElements", take_elements, {"data", "indices", {"axis", 0}});

Tensor checked_coordinates(const Tensor& indices, const Tensor& x, int first) {
  const int64_t depth = as_constant(indices.shape()[-1]);
  if (first < 0 || first + depth > x.rank()) {
    refuse("indices", to_string(indices), "coordinates in " + to_string(x));
  }
  return checked(indices, part(x.shape(), first, first + static_cast<int>(depth)));
}

Tensor take_slices(const Tensor& x, const Tensor& indices, int batch_dims) {
  return gather_nd(x, checked_coordinates(indices, x, batch_dims), batch_dims);
}
const auto gather_nd_op = define("GatherND", take_slices, {"data", "indices", {"batch_dims", 0}});

enum class Reduction : uint8_t { none, add, mul, max, min, mean };

Tensor put(const Tensor& x, const Tensor& coordinates, const Tensor& updates, Reduction reduction) {
  if (reduction == Reduction::mean) {
    const DType wide = is_float(x.dtype()) ? f64 : x.dtype() == u64 ? u64 : i64;
    const auto total = [&](const Tensor& first, const Tensor& rest) {
      return put(cast_to(first, wide), coordinates, cast_to(rest, wide), Reduction::add);
    };
    const Tensor counts = total(broadcast(1, x.shape()), broadcast(1, updates.shape()));
    return vsel(counts == 1, x, cast_to(total(x, updates) / counts, x.dtype()));
  }
  constexpr ScatterOp ops[] = {ScatterOp::update, ScatterOp::add, ScatterOp::mul, ScatterOp::max,
                               ScatterOp::min};
  if (reduction > Reduction::mean) refuse("reduction", "a number", "none, add, mul, max, min or mean");
  return scatter_nd(x, coordinates, updates, ops[static_cast<int>(reduction)], 0, /*is_ref=*/false);
}

Tensor put_slices(const Tensor& x, const Tensor& indices, const Tensor& updates, Reduction reduction) {
  return put(x, checked_coordinates(indices, x, 0), updates, reduction);
}
const auto scatter_nd_op =
    define("ScatterND", put_slices, {"data", "indices", "updates", {"reduction", "none"}});

Tensor put_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                    Reduction reduction) {
  expect_rank(indices, "indices", x.rank(), x.rank());
  const Tensor positions = checked(indices, {x.shape()[axis]});
  const Tensor coordinates = compute(chain(indices.shape(), {x.rank()}), [&](const Indices& i) {
    const Indices place = part(i, 0, -1);
    return pick(replaced(place, axis_in(x, axis), positions(place)), i.back());
  });
  return put(x, coordinates, updates, reduction);
}
const auto scatter_elements_op = define("ScatterElements", put_elements,
                                        {"data", "indices", "updates", {"axis", 0}, {"reduction", "none"}});
const auto scatter_op =
    define("Scatter", put_elements, {"data", "indices", "updates", {"axis", 0}, {"reduction", "none"}});

enum class CacheMode : uint8_t { linear, circular };

Tensor write_to_cache(const Tensor& cache, const Tensor& update, const Optional& starts, int axis,
                      CacheMode mode) {
  const int along = axis_in(cache, axis);
  const Dim& size = cache.shape()[along];
  const Dim& length = update.shape()[along];
  expect_shape(update, "update", replaced(cache.shape(), along, length));
  Tensor result = compute(cache.shape(), [&](const Indices& i) {
    const Expr offset = starts ? i[along] - (*starts)(i[0]) : i[along];
    const Expr position = mode == CacheMode::circular ? offset % size : offset;
    return select(position >= 0 && position < length, update(replaced(i, along, position)), cache(i));
  });
  if (!starts || mode == CacheMode::circular) return result;
  return require(result, vand(*starts >= 0, *starts <= size - length),
                 "got an update that leaves the cache, expected it to fit");
}
const auto tensor_scatter_op =
    define("TensorScatter", write_to_cache,
           {"past_cache", "update", "write_indices", {"axis", -2}, {"mode", "linear"}});

Tensor one_hot(const Tensor& indices, const Tensor& depth, const Tensor& values, int axis) {
  expect_shape(values, "values", {2});
  const int along = shape_util::axis_check(indices.rank() + 1, axis);
  const Dim count = size_from(cast(scalar(depth), i64));
  const Shape shape = chain(chain(part(indices.shape(), 0, along), {count}), part(indices.shape(), along));
  return compute(shape, [&](const Indices& i) {
    const Expr index = cast(indices(chain(part(i, 0, along), part(i, along + 1))), i64);
    return select(select(index < 0, index + count, index) == i[along], values(1), values(0));
  });
}
const auto one_hot_op = define("OneHot", one_hot, {"indices", "depth", "values", {"axis", -1}});

/// The indices are places in the result, so `output_shape` is the shape of the tensor that was pooled.
Tensor max_unpool(const Tensor& x, const Tensor& indices, const Optional& output_shape,
                  const Integers& kernel, const List& strides, const List& pads) {
  const size_t count = kernel.size();
  const Integers steps = strides.value_or(Integers(count, 1));
  const Integers padding = pads.value_or(Integers(2 * count));
  expect_count(x.rank(), "the shape of X", count + 2);
  expect_count(steps.size(), "strides", count);
  expect_count(padding.size(), "pads", 2 * count);
  Shape shape = x.shape();
  for (size_t i = 0; i < count; ++i) {
    shape[i + 2] = ((shape[i + 2] - 1) * steps[i]) + kernel[i] - padding[i] - padding[count + i];
  }
  if (output_shape) shape = as_dims(*output_shape);
  expect_count(shape.size(), "output_shape", x.rank());
  const Tensor places = checked(reshape(indices, {count_of(x.shape()), 1}), {count_of(shape)});
  return reshape(put(broadcast(0, {count_of(shape)}, x.dtype()), places, flat(x), Reduction::none), shape);
}
const auto max_unpool_op =
    define("MaxUnpool", max_unpool, {"X", "I", "output_shape", "kernel_shape", "strides", "pads"});

}  // namespace
}  // namespace opsmith::ops::onnx
