#pragma once

#include "opsmith/base/layout.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// The sizes that an axis may have at run time, both ends included.
struct SizeRange {
  int64_t low = 0;
  std::optional<int64_t> high = std::nullopt;
};

/// What a definition function is told about one of its tensors.
struct TensorDesc {
  Shape shape = {};  // As it is stored. -1 is a size that is known only at run time.
  DType dtype = f32;
  Format format = Format::ND;
  std::vector<SizeRange> range = {};  // One per logical axis, or none.
  /// The logical shape, where it differs. Then `shape` follows from it, and may be left out.
  std::optional<Shape> ori_shape = std::nullopt;
  Format ori_format = Format::ND;  // If it is left out: `format` itself, or NCHW for NC1HWC0 and FRACTAL_Z.
};

/// An input of the logical shape, which its kernel reads in `desc.format`, and refuses outside `desc.range`.
Tensor placeholder(const TensorDesc& desc, const std::string& name, Location caller = {});

}  // namespace opsmith
