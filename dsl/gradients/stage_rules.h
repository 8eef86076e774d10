#pragma once

#include "opsmith/dsl/gradients/derivatives.h"

namespace opsmith::detail {

/// The formulas of a stage, each with its share of the stage's cotangent. It may be a map, a join, a
/// reduction, a scatter, a running sum, or the result of a ragged reduction with no combiner.
std::vector<Differentiand> differentiands_of(const StageWriter& writer, const Tensor& stage,
                                             const Cotangent& cotangent);

}  // namespace opsmith::detail
