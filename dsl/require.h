#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// `value`, with a check on data: a run fails with `message` unless every element of `condition` is true.
/// The check comes before any result is computed, other than one that the condition itself reads.
Tensor require(const Tensor& value, const Tensor& condition, const std::string& message,
               Location caller = {});

}  // namespace opsmith
