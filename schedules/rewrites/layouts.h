#pragma once

// Where the elements of intermediates lie, and which way each stage's lanes run. Arguments keep the user's
// layout.
//
// A matmul with packed weights gives its result in vectors along N. That axis may then go last in memory, and
// stay last through the maps and windows that follow. For a network of convolutions this is channels last,
// with no transpose between layers. layout_choice.h decides how far it reaches.
//
//   x NCHW -> Conv -> NHWC -> Relu -> NHWC -> MaxPool -> NHWC -> Conv -> y NCHW

#include "opsmith/schedules/rewrites/weight_packing.h"

namespace opsmith::detail {

std::vector<Tensor> choose_layouts(const std::vector<Tensor>& tensors, const LayoutOptions& options);

}  // namespace opsmith::detail
