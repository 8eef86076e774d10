#include "opsmith/base/layout.h"

#include "opsmith/base/text.h"

namespace opsmith {
namespace {

constexpr std::string_view format_names[] = {"ND", "NCHW", "NHWC"};

}  // namespace

std::string to_string(Format format) { return std::string(format_names[static_cast<int>(format)]); }
Format parse_format(std::string_view name) {
  return detail::parse_enum<Format>("format", name, format_names);
}

Shape packed_shape(const Shape& shape) {
  if (shape.empty()) return {1};
  Shape packed = shape;
  packed.back() = ceil_div(shape.back(), 8);
  return packed;
}

}  // namespace opsmith
