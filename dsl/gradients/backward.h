#pragma once

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

/// The cotangent of each input that one reaches. With `stops_at_inputs`, each input counts as free of the
/// others, even if it is made from them.
Cotangents backward(const std::vector<Tensor>& outputs, const Cotangents& cotangents,
                    const std::vector<Tensor>& inputs, bool stops_at_inputs);

}  // namespace opsmith::detail
