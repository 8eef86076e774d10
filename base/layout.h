#pragma once

#include "opsmith/base/shape.h"

namespace opsmith {

/// The order of a tensor's axes. The last three cut axes into blocks, and pad the last block with zeros.
enum class Format : uint8_t { ND, NCHW, NHWC, NC1HWC0, FRACTAL_Z, FRACTAL_NZ };

std::string to_string(Format format);
Format parse_format(std::string_view name);

/// How a tensor lies in memory. Formulas never see it: only a kernel's loads and stores do.
struct Layout {
  Format format = Format::ND;      // As it is stored.
  Format ori_format = Format::ND;  // As formulas index it: ND, NCHW or NHWC.

  /// Whether the elements lie in row-major order, with no padding.
  bool is_plain() const { return format == ori_format || format == Format::ND; }
  bool operator==(const Layout&) const = default;
};

/// The shape of the array that holds a tensor. Throws if the layout does not suit the shape.
Shape stored_shape(const Shape& ori_shape, DType dtype, Layout layout);

/// The shape of the bytes that hold bools at one bit each: eight to a byte along the last axis, least
/// significant bit first, with each row padded with zero bits. Rank 0 takes one byte.
Shape packed_shape(const Shape& shape);

}  // namespace opsmith
