// From descriptors to placeholders.

#include "opsmith/dsl/ir/placeholder.h"

#include <algorithm>
#include <atomic>

#include "opsmith/base/blocking.h"

namespace opsmith {
namespace detail {
namespace {

Shape with_symbols(Shape shape, const std::string& name) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == -1) shape[axis] = Dim(formatted("{}_{}", as_identifier(name), axis));
  }
  return shape;
}

void check_stored_shape(const TensorDesc& desc, const Shape& ori_shape) {
  const Layout layout = completed({desc.format, desc.ori_format});
  if (!desc.ori_shape && !layout.is_plain()) {
    fail("got {} in {} with no ori_shape, expected the logical shape there", desc.shape, desc.format);
  }
  const Shape expected = stored_shape(ori_shape, desc.dtype, layout);
  const auto agrees = [](const Dim& given, const Dim& size) {
    return given == -1 || !is_refuted({given, Relation::equal, size, {}});
  };
  if (desc.ori_shape && !desc.shape.empty() && !std::ranges::equal(desc.shape, expected, agrees)) {
    fail("got the shape {}, expected {} for {} in {}", desc.shape, expected,
         to_string(desc.dtype, *desc.ori_shape), desc.format);
  }
}

void check_ranges(const std::vector<SizeRange>& ranges, const Shape& ori_shape) {
  if (!ranges.empty() && ranges.size() != ori_shape.size()) {
    fail("got {} ranges, expected one for each axis of {}", ranges.size(), ori_shape);
  }
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const auto& [low, high] = ranges[axis];
    if (low < 0 || high.value_or(low) < low) {
      fail("axis {}: got the range [{}, {}], expected 0 <= low <= high", axis, low, high.value_or(INT64_MAX));
    }
  }
}

}  // namespace

Shape checked_ori_shape(const Call& call, const TensorDesc& desc, const std::string& name) {
  const Shape given = desc.ori_shape.value_or(desc.shape);
  if (given == Shape{-2}) {
    call.fail(
        "`{}`: got [-2], an unknown rank, expected a -1 for each axis; [-1] serves an elementwise operator",
        name);
  }
  Shape shape = with_symbols(given, name);
  try {
    check_stored_shape(desc, shape);
    check_ranges(desc.range, given);
  } catch (const Error& error) {
    call.fail("`{}`: {}", name, error.message());
  }
  return shape;
}

TensorDesc desc_of(const Tensor& tensor) {
  return {tensor.stored_shape(), tensor.dtype(), tensor.format(), {}, tensor.shape(), tensor.ori_format()};
}

}  // namespace detail

using namespace detail;

Tensor placeholder(const Shape& shape, DType dtype, const std::string& name, Location caller) {
  return placeholder(TensorDesc{shape, dtype}, name, caller);
}

Tensor var(const std::string& name, DType dtype, Location caller) {
  return placeholder({}, dtype, name, caller);
}

Tensor placeholder(const TensorDesc& desc, const std::string& name, Location caller) {
  static std::atomic<int> unnamed;
  const std::string label = name.empty() ? formatted("input{}", unnamed++) : name;
  Call call("placeholder", caller);
  const Shape shape = checked_ori_shape(call, desc, label);
  for (size_t axis = 0; axis < desc.range.size(); ++axis) {
    const auto& [low, high] = desc.range[axis];
    const auto subject = [&] { return formatted("the range of `{}`, axis {}", label, axis); };
    call.check_size(shape[axis], Relation::at_least, low, subject);
    if (high) call.check_size(shape[axis], Relation::at_most, *high, subject);
  }
  return call.placeholder(shape, desc.dtype, label, completed({desc.format, desc.ori_format}));
}

}  // namespace opsmith
