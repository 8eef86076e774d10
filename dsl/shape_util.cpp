#include "opsmith/dsl/shape_util.h"

#include <algorithm>

#include "opsmith/dsl/call.h"

namespace opsmith::shape_util {

using namespace detail;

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

}  // namespace opsmith::shape_util
