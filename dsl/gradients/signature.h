#pragma once

#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

/// What a formula's backward kernel takes beside the inputs, and what it gives.
struct BackwardSignature {
  std::vector<Tensor> outputs;     // The results that are floats.
  std::vector<Tensor> cotangents;  // A placeholder for each of those.
  std::vector<Tensor> gradients;   // One for each input of floats.
};
BackwardSignature backward_signature(Call call, const std::vector<Tensor>& inputs,
                                     const std::vector<Tensor>& results);

}  // namespace opsmith::detail
