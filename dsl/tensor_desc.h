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
  Shape shape = {};  // -1 is a size that is known only at run time.
  DType dtype = f32;
  Format format = Format::ND;
  std::vector<SizeRange> range = {};  // One per axis, or none.
};

/// An input whose kernel also refuses sizes outside `desc.range`.
Tensor placeholder(const TensorDesc& desc, const std::string& name, Location caller = {});

}  // namespace opsmith
