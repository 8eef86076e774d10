#include "opsmith/dsl/para_check.h"

#include <algorithm>

#include "opsmith/dsl/ir/placeholder.h"

namespace opsmith::para_check {

using namespace detail;

namespace {

bool is_unknown(const Dim& size) { return size == -1 || !size.is_constant(); }

/// The sizes that an axis, counted from the end, can have.
SizeRange range_of(const TensorDesc& desc, int from_end) {
  const Shape shape = desc.ori_shape.value_or(desc.shape);
  const Dim& size = shape[-from_end];
  if (!is_unknown(size)) return {size.evaluate(), size.evaluate()};
  return desc.range.empty() ? SizeRange() : desc.range[shape.rank() - from_end];
}

std::string range_text(const SizeRange& range) {
  return range.high ? formatted("{} to {}", range.low, *range.high) : formatted("{} or more", range.low);
}

template <class T>
void check_member(const Call& call, T value, const std::vector<T>& allowed, const std::string& param_name) {
  if (std::ranges::count(allowed, value) == 0) {
    call.fail("argument `{}`: got {}, expected one of {}", param_name, value, joined(allowed));
  }
}

}  // namespace

void check_shape(const Shape& shape, const std::string& param_name, const ShapeLimits& limits,
                 Location caller) {
  const Call call("check_shape", caller);
  const auto check = [&](std::string_view what, int64_t value, int64_t low, int64_t high) {
    if (value >= low && value <= high) return;
    call.fail("argument `{}` {}, {}: got {}, expected {} {}", param_name, shape, what, value,
              value < low ? "at least" : "at most", value < low ? low : high);
  };
  check("rank", shape.rank(), limits.min_rank, limits.max_rank);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!is_unknown(shape[axis])) {
      check(formatted("axis {}", axis), shape[axis].evaluate(), limits.min_dim, limits.max_dim);
    }
  }
  if (std::ranges::any_of(shape, is_unknown)) return;
  const int64_t count = call.blamed([&] { return shape.element_count().evaluate(); });
  check("number of elements", count, limits.min_size, limits.max_size);
}

void check_shape_rule(const Shape& shape, int min_dim, int max_dim, Location caller) {
  check_shape(shape, "shape", {.min_dim = 1, .min_rank = min_dim, .max_rank = max_dim}, caller);
}

void check_shape_size(const Shape& shape, int64_t limit, Location caller) {
  check_shape(shape, "shape", {.max_size = limit - 1}, caller);
}

void check_dtype(DType dtype, const std::vector<DType>& allowed, const std::string& param_name,
                 Location caller) {
  check_member({"check_dtype", caller}, dtype, allowed, param_name);
}

void check_dtype_rule(DType dtype, const std::vector<DType>& allowed, const std::string& param_name,
                      Location caller) {
  check_member({"check_dtype_rule", caller}, dtype, allowed, param_name);
}

void check_format(Format format, const std::vector<Format>& allowed, const std::string& param_name,
                  Location caller) {
  check_member({"check_format", caller}, format, allowed, param_name);
}

void check_kernel_name(const std::string& kernel_name, Location caller) {
  const Call call("kernel_name", caller);
  if (kernel_name.size() > 200) call.fail("got {} characters, expected at most 200", kernel_name.size());
  if (!is_identifier(kernel_name)) {
    call.fail("got `{}`, expected letters, digits and underscores, not starting with a digit", kernel_name);
  }
}

void check_desc(const TensorDesc& desc, const std::string& param_name, Location caller) {
  placeholder(desc, param_name, caller);  // Which checks all of it.
}

void check_elewise_shape_range(const std::vector<TensorDesc>& inputs, bool support_broadcast,
                               Location caller) {
  const Call call("check_elewise_shape_range", caller);
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const TensorDesc& input : inputs) {
    shapes.push_back(checked_ori_shape(call, input, formatted("inputs[{}]", shapes.size())));
  }
  const auto meet = [](const SizeRange& a, const SizeRange& b) {
    return std::max(a.low, b.low) <= std::min(a.high.value_or(INT64_MAX), b.high.value_or(INT64_MAX));
  };
  for (size_t i = 1; i < inputs.size(); ++i) {
    for (int from_end = 1; from_end <= std::min(shapes[i - 1].rank(), shapes[i].rank()); ++from_end) {
      const SizeRange a = range_of(inputs[i - 1], from_end);
      const SizeRange b = range_of(inputs[i], from_end);
      if (meet(a, b) || (support_broadcast && (meet(a, {1, 1}) || meet(b, {1, 1})))) continue;
      call.fail("inputs {} and {}, axis {}: got sizes of {} and of {}, expected ranges that overlap", i - 1,
                i, -from_end, range_text(a), range_text(b));
    }
  }
}

void check_output(const TensorDesc& desc, const Tensor& result, const std::string& param_name,
                  Location caller) {
  const auto agrees = [](const Dim& declared, const Dim& computed) {
    return declared == -1 || !is_refuted({declared, Relation::equal, computed, {}});
  };
  const Shape shape = desc.ori_shape.value_or(desc.shape);
  if (desc.dtype != result.dtype() || !std::ranges::equal(shape, result.shape(), agrees)) {
    Call("check_output", caller)
        .fail("argument `{}`: got {}, expected {}, which the formula gives{}", param_name,
              to_string(desc.dtype, shape), result,
              shape == desc.shape
                  ? ""
                  : formatted("; for {}, make inputs with placeholder(desc, name)", desc.format));
  }
}

bool is_scalar(const Shape& shape) { return shape.empty() || shape == Shape{1}; }

}  // namespace opsmith::para_check
