#include "opsmith/dsl/movement.h"

#include <algorithm>

#include "opsmith/dsl/scatter.h"
#include "opsmith/dsl/storage.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

using Integers = std::vector<int64_t>;

void check_one_per_axis(const Integers& list, const std::string& name, const Tensor& x, size_t each = 1) {
  if (list.size() == each * x.shape().size()) return;
  throw Error("attribute `" + name + "`: got " + std::to_string(list.size()) + " entries, expected " +
              std::to_string(each * x.shape().size()) + " for " + to_string(x));
}

Tensor reshape_to(const Tensor& x, const Integers& shape) { return reshape(x, shape); }
const auto reshape_op =
    register_op_compute("Reshape", reshape_to, {"x", "shape"},
                        builtin("The same elements under `shape`, in which one size may be -1"));

Tensor sizes_of(const Tensor& x) {
  return compute({x.rank()}, [&](const Index& axis) {
    Expr size = Dim(0);
    for (int i = 0; i < x.rank(); ++i) size = select(axis == i, x.shape()[i], size);
    return size;
  });
}
const auto shape_op = register_unary("Shape", sizes_of, "The size of each axis, as i64");

Tensor element_count(const Tensor& x) { return broadcast(x.shape().element_count(), {}, i64); }
const auto size_op = register_unary("Size", element_count, "The number of elements, as i64");

Tensor flatten(const Tensor& x, int axis) {
  const auto border = x.shape().begin() + (axis == x.rank() ? axis : shape_util::axis_check(x.rank(), axis));
  return reshape(x, {Shape(std::vector(x.shape().begin(), border)).element_count(),
                     Shape(std::vector(border, x.shape().end())).element_count()});
}
const auto flatten_op = register_op_compute("Flatten", flatten, {"x", {"axis", 1}},
                                            builtin("A matrix, whose columns are the axes from `axis` on"));

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const Axes dropped = shape_util::axis_check(x.rank(), axes);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(dropped, axis) > 0 && x.shape()[axis].constant().value_or(1) != 1) {
      throw Error("attribute `axes`: got axis " + std::to_string(axis) + " of " + to_string(x) +
                  ", expected one of size 1");
    }
    if (std::ranges::count(dropped, axis) == 0) shape.push_back(x.shape()[axis]);
  }
  return reshape(x, shape);
}
const auto squeeze_op =
    register_op_compute("Squeeze", squeeze, {"x", "axes"}, builtin("Drops `axes`, which have size 1"));

Tensor unsqueeze(const Tensor& x, const Axes& axes) {
  const Axes added = shape_util::axis_check(x.rank() + static_cast<int>(axes.size()), axes);
  if (added.size() != axes.size()) {
    throw Error("attribute `axes`: got " + to_string(Shape(axes)) + ", expected each once");
  }
  Shape shape = x.shape();
  for (const int64_t axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}
const auto unsqueeze_op = register_op_compute("Unsqueeze", unsqueeze, {"x", "axes"},
                                              builtin("Adds axes of size 1, which are `axes` of the result"));

Tensor permute(const Tensor& x, const std::optional<Axes>& perm) {
  Axes reversed = axes_from(0, x);
  std::ranges::reverse(reversed);
  return transpose(x, perm.value_or(reversed));
}
const auto transpose_op = register_op_compute("Transpose", permute, {"x", "perm"},
                                              builtin("Puts the axes in the order `perm`, or reverses them"));

Tensor join(const std::vector<Tensor>& x, int axis) { return concat(x, axis); }
const auto concat_op =
    register_op_compute("Concat", join, {"x", "axis"}, builtin("Joins the inputs along `axis`"));

std::vector<Tensor> cut(const Tensor& x, int axis, const std::optional<Integers>& sizes, int count) {
  if (count < 1) throw Error("attribute `count`: got " + std::to_string(count) + ", expected at least 1");
  return split(x, axis, sizes ? Shape(*sizes) : Shape(std::vector(count, x.shape()[axis] / count)));
}
const auto split_op =
    register_op_compute("Split", cut, {"x", "axis", "sizes", {"count", 2}},
                        builtin("Cuts `axis` into pieces of `sizes`, or else into `count` equal ones"));

Tensor python_slice(const Tensor& x, const Integers& begin, const Integers& end,
                    const std::optional<Integers>& strides) {
  const Integers steps = strides.value_or(Integers(x.rank(), 1));
  check_one_per_axis(begin, "begin", x);
  check_one_per_axis(end, "end", x);
  check_one_per_axis(steps, "strides", x);
  Shape first;
  Shape last;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.shape()[axis];
    const int least = steps[axis] > 0 ? 0 : -1;
    const auto clamped = [&](int64_t position) -> Dim {
      constexpr int64_t beyond_any = int64_t{1} << 48;
      if (position >= beyond_any || position <= -beyond_any) return position > 0 ? size + least : least;
      return position < 0 ? max(size + position, least) : min(position, size + least);
    };
    first.push_back(clamped(begin[axis]));
    last.push_back(steps[axis] > 0 ? max(clamped(end[axis]), first.back())
                                   : min(clamped(end[axis]), first.back()));
  }
  return slice(x, first, last, steps);
}
const auto slice_op =
    register_op_compute("Slice", python_slice, {"x", "begin", "end", "strides"},
                        builtin("x[begin:end:strides] as Python reads it, with an entry for each axis"));

Tensor reverse(const Tensor& x, const Axes& axes) {
  const Axes turned = shape_util::axis_check(x.rank(), axes);
  return compute(x.shape(), [&](Indices i) {
    for (const int64_t axis : turned) i[axis] = x.shape()[axis] - 1 - i[axis];
    return x(i);
  });
}
const auto reverse_op =
    register_op_compute("Reverse", reverse, {"x", "axes"}, builtin("Reverses the order along `axes`"));

Tensor surround(const Tensor& x, const Integers& paddings, Number value) {
  check_one_per_axis(paddings, "paddings", x, 2);
  Shape before;
  Shape after;
  for (size_t i = 0; i < paddings.size(); ++i) (i % 2 == 0 ? before : after).emplace_back(paddings[i]);
  return pad(x, before, after, constant(value, x.dtype()));
}
const auto pad_op =
    register_op_compute("Pad", surround, {"x", "paddings", {"value", 0}},
                        builtin("Adds `value` before and after each axis; `paddings` has a pair for each"));

Tensor tile(const Tensor& x, const Integers& multiples) {
  check_one_per_axis(multiples, "multiples", x);
  if (std::ranges::any_of(multiples, [](int64_t count) { return count < 0; })) {
    throw Error("attribute `multiples`: got " + to_string(Shape(multiples)) +
                ", expected each to be at least 0");
  }
  return tiled(x, Shape(multiples));
}
const auto tile_op =
    register_op_compute("Tile", tile, {"x", "multiples"}, builtin("Repeats x along each axis"));

Tensor broadcast_to(const Tensor& x, const Integers& shape) {
  return broadcast(x, shape_util::broadcast_shapes(x.shape(), shape).result);
}
const auto broadcast_to_op =
    register_op_compute("BroadcastTo", broadcast_to, {"x", "shape"}, builtin("Broadcasts x with `shape`"));

Tensor take(const Tensor& x, const Tensor& indices, int axis, int batch_dims) {
  return gather(x, indices, axis, batch_dims);
}
const auto gather_op = register_op_compute("Gather", take, {"x", "indices", {"axis", 0}, {"batch_dims", 0}},
                                           builtin("Picks positions along `axis`; one out of range gives 0"));

Tensor take_slices(const Tensor& x, const Tensor& indices, int batch_dims) {
  return gather_nd(x, indices, batch_dims);
}
const auto gather_nd_op =
    register_op_compute("GatherNd", take_slices, {"x", "indices", {"batch_dims", 0}},
                        builtin("Picks slices by their coordinates; one out of range gives 0"));

Tensor put_slices(const Tensor& var, const Tensor& indices, const Tensor& updates, ScatterOp reduction) {
  return scatter_nd(var, indices, updates, reduction);
}
const auto scatter_nd_op = register_op_compute(
    "ScatterNd", put_slices, {"var", "indices", "updates", {"reduction", "update"}},
    builtin("Combines slices into `var` in place, at their coordinates; one out of range is skipped"));

Tensor put_rows(const Tensor& var, const Tensor& indices, const Tensor& updates, ScatterOp reduction) {
  return scatter(var, unsqueeze(indices, -1), updates, reduction);
}
const auto scatter_op =
    register_op_compute("Scatter", put_rows, {"var", "indices", "updates", {"reduction", "update"}},
                        builtin("Combines rows into `var` in place; one out of range is skipped"));

Tensor one_hot(const Tensor& indices, int64_t depth, DType dtype) {
  para_check::check_dtype(indices.dtype(), {i8, i16, i32, i64, u8, u16, u32, u64}, "indices");
  Shape shape = indices.shape();
  shape.emplace_back(depth);
  return compute(shape, [&](const Indices& i) {
    return cast(indices(Indices(i.begin(), i.end() - 1)) == i.back(), dtype);
  });
}
const auto one_hot_op =
    register_op_compute("OneHot", one_hot, {"indices", "depth", {"dtype", "f32"}},
                        builtin("A new last axis of `depth`, with 1 at each index and 0 elsewhere"));

Tensor change_format(const Tensor& x, Format dst_format) {
  return with_format(x, dst_format, x.ori_format());
}
const auto trans_data_op = register_op_compute("TransData", change_format, {"x", "dst_format"},
                                               builtin("The same elements, stored in another format"));

}  // namespace
}  // namespace opsmith::ops
