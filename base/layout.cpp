#include "opsmith/base/layout.h"

#include "opsmith/base/blocking.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace {

constexpr std::string_view format_names[] = {"ND", "NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"};

}  // namespace

std::string to_string(Format format) { return std::string(format_names[static_cast<int>(format)]); }
Format parse_format(std::string_view name) {
  return detail::parse_enum<Format>("format", name, format_names);
}

Shape stored_shape(const Shape& ori_shape, DType dtype, Layout layout) {
  const detail::Blocking blocking = detail::blocking_of(ori_shape, dtype, layout);
  Shape shape = blocking.shape;
  for (int merged = 1; merged < blocking.merged_axes; ++merged) {
    shape[1] = shape[0] * shape[1];
    shape.erase(shape.begin());
  }
  return shape;
}

Shape packed_shape(const Shape& shape) {
  if (shape.empty()) return {1};
  Shape packed = shape;
  packed.back() = ceil_div(shape.back(), 8);
  return packed;
}

}  // namespace opsmith
