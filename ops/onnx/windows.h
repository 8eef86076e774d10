#pragma once

#include "opsmith/dsl/windows.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {

enum class AutoPad : uint8_t { NOTSET, VALID, SAME_UPPER, SAME_LOWER };

/// ONNX's attributes for a window of `size` over the spatial axes of `x`, with every list filled in.
Window window_of(const Tensor& x, const Shape& size, const List& strides, const List& dilations,
                 const List& pads, AutoPad auto_pad = AutoPad::NOTSET, bool ceil_mode = false);

/// How far a window reaches along a spatial axis.
inline Dim span_of(const Window& window, const Shape& size, size_t axis) {
  return ((size[axis] - 1) * window.dilations[axis]) + 1;
}

/// Its number of positions along that axis of an image, with explicit pads.
inline Dim positions_of(const Window& window, const Shape& size, const Shape& image, size_t axis) {
  const Dim padded = window.pads[2 * axis] + image[axis] + window.pads[(2 * axis) + 1];
  return ((padded - span_of(window, size, axis)) / window.strides[axis]) + 1;
}

}  // namespace opsmith::ops::onnx
