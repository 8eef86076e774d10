#include "opsmith/dsl/shape_util.h"

#include <algorithm>

#include "opsmith/base/blocking.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith::shape_util {

using namespace detail;

namespace {

/// The shape and axes that are left when only the axes that `keeps` accepts stay.
ShapeAndAxes filtered(const Shape& shape, const Axes& axes, const std::function<bool(int)>& keeps) {
  ShapeAndAxes result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!keeps(axis)) continue;
    if (std::ranges::count(axes, axis) > 0) result.axes.push_back(result.shape.rank());
    result.shape.push_back(shape[axis]);
  }
  result.shape = scalar2tensor_one(result.shape);
  return result;
}

void merge_into_last(Shape& shape, const Dim& size) { shape.back() = get_shape_size({shape.back(), size}); }

}  // namespace

BroadcastShapes broadcast_shapes(const Shape& first, const Shape& second, Location caller) {
  std::vector<Shape> shapes = unify_broadcast_shapes({first, second}, caller);
  return {shapes[0], shapes[1], shapes[2]};
}

std::vector<Shape> unify_broadcast_shapes(const std::vector<Shape>& shapes, Location caller) {
  const Call call("broadcast_shapes", caller);
  Shape result;
  for (const Shape& shape : shapes) result = call.broadcast_shape(result, shape);
  std::vector<Shape> padded = shapes;
  for (Shape& shape : padded) shape.insert(shape.begin(), result.size() - shape.size(), 1);
  padded.push_back(result);
  return padded;
}

int axis_check(int rank, int64_t axis, Location caller) {
  return Call("axis_check", caller).axis(axis, rank);
}

Axes axis_check(int rank, const Axes& axes, Location caller) {
  Axes sorted = wrap_axes_to_positive(axes, rank, caller);
  std::ranges::sort(sorted);
  sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
  return sorted;
}

Axes axis_check(int rank, std::initializer_list<int64_t> axes, Location caller) {
  return axis_check(rank, Axes(axes), caller);
}

Axes wrap_axes_to_positive(const Axes& axes, int rank, Location caller) {
  Axes wrapped = axes;
  for (int64_t& axis : wrapped) axis = axis_check(rank, axis, caller);
  return wrapped;
}

Shape scalar2tensor_one(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

Dim get_shape_size(const Shape& shape) {
  const Dim count = shape.element_count();
  return count != 0 && std::ranges::count(shape, Dim(-1)) > 0 ? -1 : count;
}

std::pair<Shape, Shape> refine_shapes_for_broadcast(const Shape& first, const Shape& second,
                                                    Location caller) {
  enum class Way : uint8_t { unknown, alike, first_stretches, second_stretches };
  const auto [a, b, result] = broadcast_shapes(first, second, caller);
  std::pair<Shape, Shape> refined;
  Way last_way = Way::unknown;
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (a[axis] == 1 && b[axis] == 1) continue;
    const Way way = a[axis] == 1                          ? Way::first_stretches
                    : b[axis] == 1                        ? Way::second_stretches
                    : a[axis] == b[axis] && a[axis] != -1 ? Way::alike
                                                          : Way::unknown;
    if (way == Way::unknown || way != last_way) {
      refined.first.emplace_back(1);
      refined.second.emplace_back(1);
    }
    merge_into_last(refined.first, a[axis]);
    merge_into_last(refined.second, b[axis]);
    last_way = way;
  }
  return {scalar2tensor_one(refined.first), scalar2tensor_one(refined.second)};
}

Axes refine_axis(const Axes& axes, const Shape& shape, Location caller) {
  Axes refined = wrap_axes_to_positive(axes, shape.rank(), caller);
  std::erase_if(refined, [&](int64_t axis) { return shape[axis] == 1; });
  return refined;
}

Shape squeeze_shape(const Shape& shape) {
  return filtered(shape, {}, [&](int axis) { return shape[axis] != 1; }).shape;
}

ShapeAndAxes shape_refine(const Shape& shape, const Axes& reduce_axis, bool keep_dims, Location caller) {
  const Axes axes = axis_check(shape.rank(), reduce_axis, caller);
  const size_t long_axes = refine_axis(axes, shape, caller).size();
  const bool keeps_all = long_axes < axes.size() && (keep_dims || long_axes == 0);
  return filtered(shape, axes, [&](int axis) { return keeps_all || shape[axis] != 1; });
}

ShapeAndAxes simplify_axis_shape(const Shape& shape, const Axes& axes, Location caller) {
  const Axes reduced = axis_check(shape.rank(), axes, caller);
  const auto is_reduced = [&](int axis) { return std::ranges::count(reduced, axis) > 0; };
  ShapeAndAxes result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == 0 || is_reduced(axis) != is_reduced(axis - 1)) {
      if (is_reduced(axis)) result.axes.push_back(result.shape.rank());
      result.shape.emplace_back(1);
    }
    merge_into_last(result.shape, shape[axis]);
  }
  return result;
}

ShapeAndAxes refine_shape_axes(const Shape& shape, const Axes& axes, Location caller) {
  const ShapeAndAxes squeezed =
      filtered(shape, axis_check(shape.rank(), axes, caller), [&](int axis) { return shape[axis] != 1; });
  return simplify_axis_shape(squeezed.shape, squeezed.axes, caller);
}

int axis_transform_5d(int64_t axis, Format format, Location caller) {
  const Call call("axis_transform_5d", caller);
  if (format != Format::NCHW && format != Format::NHWC) {
    call.fail("got the format {}, expected NCHW or NHWC", format);
  }
  return static_cast<int>(
      blocking_of({1, 1, 1, 1}, f32, {Format::NC1HWC0, format}).places[call.axis(axis, 4)][0]);
}

void compare_tensor_dict_key(const TensorDesc& first, const TensorDesc& second, DescKey key,
                             Location caller) {
  const auto field = [&](const TensorDesc& desc) {
    switch (key) {
      case DescKey::shape:
        return formatted("the shape {}",
                         desc.shape.empty() ? placeholder(desc, "x", caller).stored_shape() : desc.shape);
      case DescKey::dtype: return formatted("the dtype {}", desc.dtype);
      case DescKey::format: return formatted("the format {}", desc.format);
      case DescKey::ori_shape: return formatted("the ori_shape {}", desc.ori_shape.value_or(desc.shape));
      default: return formatted("the ori_format {}", completed({desc.format, desc.ori_format}).ori_format);
    }
  };
  if (field(first) != field(second)) {
    Call("compare_tensor_dict_key", caller)
        .fail("got {} and {}, expected them to be equal", field(first), field(second));
  }
}

std::vector<TensorDesc> variable_shape(std::vector<TensorDesc> inputs, ShapeMode op_mode) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::optional<Shape>& ori_shape = inputs[i].ori_shape;
    Shape& shape = ori_shape ? *ori_shape : inputs[i].shape;
    for (int from_end = 1; from_end <= shape.rank(); ++from_end) {
      if (shape[-from_end] != -1) continue;
      shape[-from_end] = Dim(op_mode == ShapeMode::elewise ? formatted("dim{}", from_end)
                                                           : formatted("dim{}_{}", from_end, i));
    }
  }
  return inputs;
}

Tensor cast(const Tensor& x, DType dtype, Location caller) { return cast_to(x, dtype, true, caller); }

}  // namespace opsmith::shape_util
