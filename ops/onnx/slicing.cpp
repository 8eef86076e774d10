// Joining, cutting and padding.

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

/// An input that adds nothing along the axis, such as a dummy cache, may have any other sizes.
Tensor join(const Tensors& inputs, int axis) {
  Tensors adding;
  std::ranges::copy_if(inputs, std::back_inserter(adding), [&](const Tensor& x) {
    return axis < -x.rank() || axis >= x.rank() ? x.shape() != Shape{0} : x.shape()[axis] != 0;
  });
  return concat(adding.empty() ? inputs : adding, axis);
}
const auto concat_op = define("Concat", join, {"inputs", "axis"});

Tensors cut(const Tensor& x, const Optional& sizes, int axis, int count) {
  if (sizes && count_of(sizes->shape()) != 0) return split(x, axis, as_dims(*sizes));
  if (count < 1 || count > 1 << 16) refuse("num_outputs", std::to_string(count), "1 to 65536");
  const Dim each = ceil_div(x.shape()[axis], count);
  return split(x, axis, chain(std::vector(count - 1, each), {x.shape()[axis] - (each * (count - 1))}));
}
const auto split_op = define("Split", cut, {"input", "split", {"axis", 0}, "num_outputs"});

/// A bound of a slice, counted from the front and kept within [low, high].
Dim bound_within(const Dim& bound, const Dim& size, const Dim& low, const Dim& high) {
  // Exporters write the end of an axis as the largest value of either integer type.
  const int64_t value = bound.constant().value_or(0);
  if (value >= int64_t{1} << 48 || value == INT32_MAX) return high;
  if (value <= -(int64_t{1} << 48) || value == -INT32_MAX || value == INT32_MIN) return min(low, high);
  return min(max(bound + (size * min(max(-bound, 0), 1)), low), high);
}

Expr bound_within(const Expr& bound, const Dim& size, const Dim& low, const Dim& high) {
  const Expr near = max(min(bound, size), -size - 1);
  return min(max(select(near < 0, near + size, near), low), high);
}

/// The first position and the one past the last, for a size or a formula.
template <class Bound>
std::pair<Bound, Bound> sliced_span(const Bound& start, const Bound& end, const Dim& size, int64_t step) {
  const Dim high = step > 0 ? size : size - 1;
  const Bound first = bound_within(start, size, 0, high);
  const Bound last = bound_within(end, size, step > 0 ? 0 : -1, high);
  return {first, step > 0 ? max(last, first) : min(last, first)};
}

Tensor slice_at_data(const Tensor& x, const Exprs& starts, const Exprs& ends, const Integers& axes,
                     const Integers& steps) {
  Exprs firsts(x.rank(), Dim(0));
  Exprs sizes(x.shape().begin(), x.shape().end());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = steps[axes[i]];
    const auto [first, last] = sliced_span(starts[i], ends[i], x.shape()[axes[i]], step);
    firsts[axes[i]] = first;
    sizes[axes[i]] = ((step > 0 ? last - first : first - last) + (std::abs(step) - 1)) / std::abs(step);
  }
  return compute(sizes_of(sizes), [&](Indices i) {
    for (const int64_t axis : axes) i[axis] = firsts[axis] + (i[axis] * steps[axis]);
    return x(i);
  });
}

Tensor sliced(const Tensor& x, const Tensor& starts, const Tensor& ends, const Optional& given_axes,
              const Optional& given_steps) {
  const size_t count = as_constant(count_of(starts.shape()));
  Integers axes = axes_of(given_axes, x);
  if (!given_axes && count < axes.size()) axes.resize(count);
  const Integers listed = given_steps ? integers_of(*given_steps) : Integers(axes.size(), 1);
  expect_count(axes.size(), "axes", count);
  expect_count(listed.size(), "steps", count);
  expect_count(as_constant(count_of(ends.shape())), "ends", count);
  Integers steps(x.rank(), 1);
  for (size_t i = 0; i < count; ++i) {
    if (listed[i] == 0) refuse("steps", "0", "a step that moves");
    steps[axes[i]] = std::clamp(listed[i], -(int64_t{1} << 40), int64_t{1} << 40);
  }
  const std::optional<Shape> known_starts = known_dims(starts);
  const std::optional<Shape> known_ends = known_dims(ends);
  if (!known_starts || !known_ends) {
    return slice_at_data(x, elements_of(starts), elements_of(ends), axes, steps);
  }
  Shape first = std::vector<Dim>(x.rank());
  Shape last = x.shape();
  for (size_t i = 0; i < count; ++i) {
    std::tie(first[axes[i]], last[axes[i]]) =
        sliced_span((*known_starts)[i], (*known_ends)[i], x.shape()[axes[i]], steps[axes[i]]);
  }
  return slice(x, first, last, steps);
}
const auto slice_op = define("Slice", sliced, {"data", "starts", "ends", "axes", "steps"});

enum class PadMode : uint8_t { constant, reflect, edge, wrap };

Tensor padded(const Tensor& x, const Tensor& pads, const Optional& value, const Optional& given_axes,
              PadMode mode) {
  const Integers axes = axes_of(given_axes, x);
  const Exprs amounts = elements_of(pads);
  expect_count(amounts.size(), "pads", 2 * axes.size());
  Exprs before(x.rank(), Dim(0));
  Exprs after = before;
  Exprs sizes(x.shape().begin(), x.shape().end());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
    sizes[axes[i]] = before[axes[i]] + sizes[axes[i]] + after[axes[i]];
  }
  const Shape shape = sizes_of(sizes);
  if (mode == PadMode::constant) return placed(x, before, shape, value ? scalar(*value) : 0);
  return compute(shape, [&](Indices i) {
    for (const int64_t axis : axes) {
      // A negative amount crops, and only what is left is repeated.
      const Expr first = max(-before[axis], 0);
      const Expr kept = x.shape()[axis] - first - max(-after[axis], 0);
      const Expr position = i[axis] - before[axis] - first;
      i[axis] = first + (mode == PadMode::reflect ? reflected(position, kept)
                         : mode == PadMode::wrap  ? position % kept
                                                  : position);  // A read clamps, which is the mode `edge`.
    }
    return x(i);
  });
}
const auto pad_op = define("Pad", padded, {"data", "pads", "value", "axes", {"mode", "constant"}});

Tensor cropped_or_padded(const Tensor& x, const Tensor& shape, const Optional& given_axes) {
  const Integers axes = axes_of(given_axes, x);
  const Shape wanted = as_dims(shape);
  expect_count(wanted.size(), "shape", axes.size());
  Exprs before(x.rank(), Dim(0));
  Shape sizes = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = wanted[i] - x.shape()[axes[i]];
    before[axes[i]] = (max(growth, 0) / 2) - (max(-growth, 0) / 2);
    sizes[axes[i]] = wanted[i];
  }
  return placed(x, before, sizes, 0);
}
const auto center_crop_pad_op = define("CenterCropPad", cropped_or_padded, {"input_data", "shape", "axes"});

Tensor reverse_sequence(const Tensor& x, const Tensor& lengths, int batch_axis, int time_axis) {
  const int batch = axis_in(x, batch_axis);
  const int time = axis_in(x, time_axis);
  expect_shape(lengths, "sequence_lens", {x.shape()[batch]});
  const Tensor result = compute(x.shape(), [&](const Indices& i) {
    const Expr length = cast(lengths(i[batch]), i64);
    return x(replaced(i, time, select(i[time] < length, length - 1 - i[time], i[time])));
  });
  return require(result, vand(lengths >= 0, lengths <= x.shape()[time]),
                 "got a length outside the time axis, expected 0 up to its size");
}
const auto reverse_sequence_op = define("ReverseSequence", reverse_sequence,
                                        {"input", "sequence_lens", {"batch_axis", 1}, {"time_axis", 0}});

}  // namespace
}  // namespace opsmith::ops::onnx
