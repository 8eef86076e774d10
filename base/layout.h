#pragma once

#include "opsmith/base/shape.h"

namespace opsmith {

/// What a tensor's axes mean. All of these are stored row-major, in the order of the shape.
enum class Format : uint8_t { ND, NCHW, NHWC };

std::string to_string(Format format);
Format parse_format(std::string_view name);

/// The shape of the bytes that hold bools at one bit each: eight to a byte along the last axis, least
/// significant bit first, with each row padded with zero bits. Rank 0 takes one byte.
Shape packed_shape(const Shape& shape);

}  // namespace opsmith
