#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {

Tensor library(const std::string& op, const std::vector<Optional>& inputs, const Attributes& attributes) {
  return call_op(builtin_domain + ("::" + op), inputs, attributes)[0];
}

Tensor standard(const std::string& op, const std::vector<Optional>& inputs, const Attributes& attributes) {
  return call_op(onnx_domain + ("::" + op), inputs, attributes)[0];
}

void refuse(const std::string& what, const std::string& got, const std::string& expected) {
  throw Error("`" + what + "`: got " + got + ", expected " + expected);
}

void expect_rank(const Tensor& x, const std::string& name, int least, int most) {
  para_check::check_shape(x.shape(), name, {.min_rank = least, .max_rank = most});
}

void expect_count(size_t count, const std::string& name, size_t expected) {
  if (count != expected) refuse(name, std::to_string(count) + " entries", std::to_string(expected));
}

void expect_positive(int64_t value, const std::string& name) {
  if (value < 1) refuse(name, std::to_string(value), "at least 1");
}

Exprs elements_of(const Tensor& x) {
  para_check::check_shape(x.shape(), "a list of sizes", {.max_size = 1024});
  if (const std::optional<Shape> dims = is_float(x.dtype()) ? std::nullopt : known_dims(x)) {
    return {dims->begin(), dims->end()};
  }
  const Tensor list = flat(cast_to(x, i64));
  Exprs reads;
  for (int64_t i = 0; i < as_constant(list.shape()[0]); ++i) reads.push_back(list(i));
  return reads;
}

Integers integers_of(const Tensor& x) {
  const Array array = as_constant(x);
  Integers values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = static_cast<int64_t>(convert(array.get(i), i64));
  return values;
}

Integers axes_of(const Optional& axes, const Tensor& x) {
  const Axes listed = axes ? Axes(integers_of(*axes)) : axes_from(0, x);
  if (shape_util::axis_check(x.rank(), listed).size() != listed.size()) {
    refuse("axes", to_string(Shape(listed)), "each axis once");
  }
  return shape_util::wrap_axes_to_positive(listed, x.rank());
}

Expr pick(const Exprs& entries, const Index& position) {
  Expr value = entries.empty() ? Dim(0) : entries.back();
  for (auto i = std::ssize(entries) - 1; i-- > 0;) value = select(position <= i, entries[i], value);
  return value;
}

Tensor vector_of(const Exprs& entries) {
  return compute({entries.size()}, [&](const Index& i) { return pick(entries, i); });
}

Tensor move_axis(const Tensor& x, int from, int to) {
  Axes order = axes_from(0, x);
  order.erase(order.begin() + axis_in(x, from));
  order.insert(order.begin() + axis_in(x, to), from);
  return transpose(x, order);
}

Tensor slice_along(const Tensor& x, int axis, const Dim& begin, const Dim& end) {
  const int along = axis_in(x, axis);
  return slice(x, replaced(std::vector<Dim>(x.rank()), along, begin), replaced(x.shape(), along, end));
}

Tensor placed(const Tensor& x, const Exprs& before, const Shape& shape, const Expr& value) {
  return compute(shape, [&](Indices i) {
    Expr is_inside = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      i[axis] = i[axis] - before[axis];
      is_inside = is_inside && i[axis] >= 0 && i[axis] < x.shape()[axis];
    }
    return select(is_inside, x(i), cast(value, x.dtype()));
  });
}

Expr reflected(const Expr& position, const Expr& size) {
  const Expr period = max(2 * (size - 1), 1);
  const Expr phase = position % period;
  return min(phase, period - phase);
}

Tensor saturated_to(const Tensor& x, DType dtype) {
  if (!is_narrow_float(dtype)) return cast_to(x, dtype);
  const Tensor wide = cast_to(x, size_of(x.dtype()) < 4 || x.dtype() == f32 ? f32 : f64);
  return cast_to(vmins(vmaxs(wide, lowest(dtype)), highest(dtype)), dtype);
}

}  // namespace opsmith::ops::onnx
