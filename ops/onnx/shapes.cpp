// Operators that read a shape, change one, or make a tensor from one.

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor shape_of(const Tensor& x, int64_t start, std::optional<int64_t> end) {
  const auto clamped = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const Shape sizes =
      part(x.shape(), clamped(start), std::max(clamped(start), clamped(end.value_or(x.rank()))));
  return vector_of({sizes.begin(), sizes.end()});
}
const auto shape_op = define("Shape", shape_of, {"data", {"start", 0}, "end"});

Shape shape_from_data(const Tensor& x, const Tensor& shape, bool allowzero) {
  Exprs sizes = elements_of(shape);
  Expr given = Dim(1);
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (!allowzero && axis < x.rank()) sizes[axis] = select(sizes[axis] == 0, x.shape()[axis], sizes[axis]);
    given = given * abs(sizes[axis]);
  }
  for (Expr& size : sizes) size = select(size == -1, count_of(x.shape()) / given, size);
  return sizes_of(sizes);
}

/// A symbolic size stands for itself even where it is 0, which is what an exporter means by it.
Tensor reshape_to(const Tensor& x, const Tensor& shape, bool allowzero) {
  std::optional<Shape> sizes = known_dims(shape);
  if (!sizes) return reshape(x, shape_from_data(x, shape, allowzero));
  for (int axis = 0; !allowzero && axis < sizes->rank(); ++axis) {
    if ((*sizes)[axis] == 0) (*sizes)[axis] = x.shape()[axis];
  }
  return reshape(x, *sizes);
}
const auto reshape_op = define("Reshape", reshape_to, {"data", "shape", {"allowzero", false}});

Tensor flatten(const Tensor& x, int axis) { return library("Flatten", {x}, {{"axis", axis}}); }
const auto flatten_op = define("Flatten", flatten, {"input", {"axis", 1}});

Tensor squeeze(const Tensor& x, const Optional& axes) {
  Integers dropped = axes ? integers_of(*axes) : Integers();
  const bool takes_every_one = dropped.empty();
  for (int axis = 0; takes_every_one && axis < x.rank(); ++axis) {
    if (as_constant(x.shape()[axis]) == 1) dropped.push_back(axis);
  }
  return library("Squeeze", {x}, {{"axes", dropped}});
}
const auto squeeze_op = define("Squeeze", squeeze, {"data", "axes"});

Tensor unsqueeze(const Tensor& x, const Tensor& axes) {
  return library("Unsqueeze", {x}, {{"axes", integers_of(axes)}});
}
const auto unsqueeze_op = define("Unsqueeze", unsqueeze, {"data", "axes"});

Tensor permute(const Tensor& x, const List& perm) {
  return perm ? transpose(x, *perm) : library("Transpose", {x});
}
const auto transpose_op = define("Transpose", permute, {"data", "perm"});

Tensor expand(const Tensor& x, const Tensor& shape) {
  return broadcast(x, shape_util::broadcast_shapes(x.shape(), as_dims(shape)).result);
}
const auto expand_op = define("Expand", expand, {"input", "shape"});

Tensor tile(const Tensor& x, const Tensor& repeats) {
  const Shape counts = as_dims(repeats);
  expect_count(counts.size(), "repeats", x.rank());
  return tiled(x, counts);
}
const auto tile_op = define("Tile", tile, {"input", "repeats"});

enum class BlockOrder : uint8_t { DCR, CRD };

Tensor depth_to_space(const Tensor& x, int block, BlockOrder mode) {
  expect_rank(x, "input", 4, 4);
  expect_positive(block, "blocksize");
  const Shape& s = x.shape();
  const Dim depth = s[1] / block / block;
  const Tensor blocks =
      mode == BlockOrder::DCR
          ? transpose(reshape(x, {s[0], block, block, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {s[0], depth, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], depth, s[2] * block, s[3] * block});
}
const auto depth_to_space_op =
    define("DepthToSpace", depth_to_space, {"input", "blocksize", {"mode", "DCR"}});

Tensor space_to_depth(const Tensor& x, int block, BlockOrder mode) {
  expect_rank(x, "input", 4, 4);
  expect_positive(block, "blocksize");
  const Shape& s = x.shape();
  const Tensor blocks = reshape(x, {s[0], s[1], s[2] / block, block, s[3] / block, block});
  return reshape(transpose(blocks, mode == BlockOrder::DCR ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
                 {s[0], s[1] * block * block, s[2] / block, s[3] / block});
}
const auto space_to_depth_op =
    define("SpaceToDepth", space_to_depth, {"input", "blocksize", {"mode", "DCR"}});

Tensor filled(const Tensor& shape, const Optional& value) {
  return value ? broadcast(reshape(*value, {}), as_dims(shape)) : broadcast(0, as_dims(shape), f32);
}
const auto constant_of_shape_op = define("ConstantOfShape", filled, {"input", "value"});

Tensor range(const Tensor& start, const Tensor& limit, const Tensor& delta, int /*stash_type*/) {
  const auto value_of = [](const Tensor& x) {
    return is_float(x.dtype()) ? scalar(widened(x)) : elements_of(reshape(x, {}))[0];
  };
  const Expr first = value_of(start);
  const Expr step = value_of(delta);
  const Expr count = is_float(start.dtype()) ? cast(ceil((value_of(limit) - first) / step), i64)
                                             : -((first - value_of(limit)) / step);
  return compute({size_from(max(count, 0))}, [&](const Index& i) {
    return cast(first + (cast(i, first.dtype()) * step), start.dtype());
  });
}
const auto range_op = define("Range", range, {"start", "limit", "delta", {"stash_type", 1}});

Tensor eye_like(const Tensor& x, std::optional<int64_t> dtype, int k) {
  expect_rank(x, "input", 2, 2);
  return compute(x.shape(), [&](const Index& i, const Index& j) {
    return cast(j - i == k, dtype ? dtype_from(*dtype) : x.dtype());
  });
}
const auto eye_like_op = define("EyeLike", eye_like, {"input", "dtype", {"k", 0}});

Tensor triangle(const Tensor& x, const Optional& k, bool upper) {
  expect_rank(x, "input", 2, INT32_MAX);
  const Expr diagonal = k ? scalar(cast_to(*k, i64)) : Dim(0);
  return compute(x.shape(), [&](const Indices& i) {
    const Expr offset = i.back() - i[i.size() - 2];
    return select(upper ? offset >= diagonal : offset <= diagonal, x(i), constant(0, x.dtype()));
  });
}
const auto trilu_op = define("Trilu", triangle, {"input", "k", {"upper", true}});

}  // namespace
}  // namespace opsmith::ops::onnx
