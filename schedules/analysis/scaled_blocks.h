#pragma once

// Weights of a few bits come in blocks, each with a scale. If the other factor has been rounded to bytes in
// blocks too, a block's terms add up exactly as integers, and only their sum has to be scaled.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// An f32 factor, as `(whole + offset) * scale`. Only the i32 `whole` changes within a block.
struct Scaled {
  Expr whole;
  std::optional<Expr> offset;
  Expr scale;

  Expr value() const;
};

struct ScaledBlocks {
  Scaled weights;      // From 0 to 15.
  Scaled activations;  // They fit an i8, and have no offset.
  Dim block;
  Dim term;  // One of 16 or 32, so that half of them add up to an i16. A longer block counts as several.
};

/// The factors of a product, if they have that form along a constant K.
std::optional<ScaledBlocks> as_scaled_blocks(const Expr& weights, const Expr& activations,
                                             const std::vector<Dim>& k_axes);

/// The same for weights in panels, in *words*: each `whole` holds four terms side by side.
std::optional<ScaledBlocks> blocks_of_words(const Matmul& matmul);

}  // namespace opsmith::detail
