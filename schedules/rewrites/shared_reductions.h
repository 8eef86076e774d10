#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Gives equal reductions one stage, and so too the equal maps that follow from them. Two quantised products
/// of one input then round it once. Other maps stay apart, since each is free where its reader inlines it.
std::vector<Tensor> share_reductions(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
