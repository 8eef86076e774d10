#pragma once

// Where the elements of intermediates lie, which is chosen in one walk over a whole formula. Arguments keep
// the user's layout.
//
// A matmul with packed weights gives its result in vectors along N. So that axis goes last in memory, and
// stays last through the maps and windows that follow. For a network of convolutions this is channels last,
// with no transpose between layers:
//
//   x NCHW -> Conv -> NHWC -> Relu -> NHWC -> MaxPool -> NHWC -> Conv -> y NCHW

#include "opsmith/schedules/rewrites/weight_packing.h"

namespace opsmith::detail {

std::vector<Tensor> choose_layouts(const std::vector<Tensor>& tensors, const LayoutOptions& options);

}  // namespace opsmith::detail
