#pragma once

// Weights of a few bits come in blocks, each with a scale. If the other factor has been rounded to bytes in
// blocks too, a block's terms add up exactly as integers, and only their sum has to be scaled.

#include "opsmith/schedules/factors.h"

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
};

/// The factors of a product, if they have that form for blocks along `within`.
std::optional<ScaledBlocks> as_scaled_blocks(const Expr& weights, const Expr& activations, const Dim& within);

/// The same in *words*: each `whole` holds four terms side by side.
struct BlocksOfWords : ScaledBlocks {
  std::vector<Dim> sweep;  // Its last axis runs over the words of a block, and those before it over blocks.
};

/// Nothing, unless the weights lie in panels, and a block is at least 16 terms.
std::optional<BlocksOfWords> blocks_of_words(const Roles& roles, const std::vector<Dim>& sweep);

}  // namespace opsmith::detail
