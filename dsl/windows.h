#pragma once

// What convolution and pooling share. Data is [batch, channels, spatial...], for any number of spatial axes.
// A tensor whose `ori_format` is NHWC has its channels last instead, and then so has the result.

#include "opsmith/dsl/tensor.h"

namespace opsmith {

enum class PaddingMode : uint8_t {
  calculated,  // As `pads` says.
  valid,       // None.
  same,        // Enough for ceil(size / stride) results, with the odd element at the end.
};

/// How a window moves. Each list is empty, or has an entry per spatial axis; `pads` has a pair for each,
/// as in {top, bottom, left, right}.
struct Window {
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  std::vector<int64_t> pads = {};
  PaddingMode padding_mode = PaddingMode::calculated;
  /// Keeps a last window that hangs over the end, unless it would start in the padding.
  bool ceil_mode = false;
};

}  // namespace opsmith
