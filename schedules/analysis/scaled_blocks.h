#pragma once

// Weights of a few bits come in blocks, each with a scale. If the other factor has been rounded to bytes in
// blocks too, a block's terms add up exactly as integers, and only their sum has to be scaled.

#include "opsmith/schedules/analysis/quantised.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct ScaledBlocks {
  Quantised weights;      // From 0 to 15.
  Quantised activations;  // They fit an i8, and have no offset.
  Dim block;
  Dim term;  // One of 16 or 32, so that half of them add up to an i16. A longer block counts as several.
};

/// The factors of a product, if they have that form along a constant K.
std::optional<ScaledBlocks> as_scaled_blocks(const Expr& weights, const Expr& activations,
                                             const std::vector<Dim>& k_axes);

}  // namespace opsmith::detail
