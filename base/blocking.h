#pragma once

#include "opsmith/base/layout.h"

namespace opsmith::detail {

/// A layout, spelled out as what becomes of each logical axis.
struct Blocking {
  /// For each logical axis, its place in `shape`; or two places, for its blocks and for within a block.
  std::vector<std::vector<int64_t>> places;
  Shape shape;
  int merged_axes = 1;  // The stored shape takes this many leading axes as one.
};

Blocking blocking_of(const Shape& ori_shape, DType dtype, Layout layout);

/// Fills in an `ori_format` that was left as ND: it is the format itself, or NCHW for blocked images.
Layout completed(Layout layout);

}  // namespace opsmith::detail
