#pragma once

// Rewrites at a kernel's edges. The first `input_count` of `tensors` are its inputs, and the rest its
// results.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Makes bytes of packed bits of the bool inputs and results.
std::vector<Tensor> pack_bools(std::vector<Tensor> tensors, size_t input_count);

/// The stage of the same node that `stage` only copies, if there is one.
std::optional<Tensor> copied_stage(const Stage& stage);

/// Leaves such copies out: after a scatter or a sort, one would be a pass over memory. Then it gives a copy
/// to each result that is an input or is listed twice, since each needs a stage of its own to be written by.
std::vector<Tensor> normalise_copies(const std::vector<Tensor>& tensors, size_t input_count);

/// A GPU cannot read a table in the CPU's object, so each is copied into a buffer first.
std::vector<Tensor> store_tables(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
